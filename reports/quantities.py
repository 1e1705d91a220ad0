"""The numbers that a report may hold."""

from typing import Annotated

from pydantic import Field

# Far beyond any device, yet small enough that a view's arithmetic cannot overflow.
LARGEST = 10**40
Count = Annotated[int, Field(ge=0, le=LARGEST)]
Amount = Annotated[float, Field(ge=0, le=LARGEST)]
Difference = Annotated[int, Field(ge=-LARGEST, le=LARGEST)]
Gain = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
