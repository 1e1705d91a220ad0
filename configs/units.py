"""Quantities as people type them: `16 MiB`, `512GB/s`, `1.3 GHz`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from xpusim.configs.numerals import is_point_grouped

_NUMBER_AND_UNIT = re.compile(
    r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*([^\d\s].*)?"
)
_DECIMAL_BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BINARY_BYTES = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_BITS = re.compile(r"[KMGT]i?b(/s|ps)?|(?i:[kmgt]i?bits?(/s|ps)?)|[kmgt]bps")


@dataclass(frozen=True)
class Quantity:
    """One physical dimension: its units, each as a multiple of the base unit."""

    name: str
    example: str
    units: Mapping[str, int | Decimal]
    display_units: tuple[str, ...]
    bare_unit: str | None = None

    def parse(self, value: object) -> Decimal:
        """The value in the base unit. Raises ValueError, with the fix, where it is unclear."""
        text = str(value).strip()
        if "," in text:
            raise ValueError(f"the comma in '{text}' is ambiguous; write it as in '{self.example}'")
        match = _NUMBER_AND_UNIT.fullmatch(text)
        if match is None:
            raise ValueError(f"'{text}' is not a {self.name}; write it as in '{self.example}'")
        number = Decimal(match[1].replace("_", ""))
        if abs(number) > 10**30:
            raise ValueError(f"is impossibly large for a {self.name}")
        unit = match[2] or self.bare_unit
        if unit is None:
            if number == 0:
                return number
            raise ValueError(f"'{text}' is ambiguous without a unit, as in '{self.example}'")
        if _BITS.fullmatch(unit := unit.replace(" ", "")) and unit not in self.units:
            raise ValueError(
                f"'{text}' is ambiguous: a small b means bits; {self._in_bytes(number, unit)}"
            )
        return number * self._scale(unit, text)

    def format(self, value: float, digits: int = 4) -> str:
        """The value in the largest unit that leaves a number of at least 1."""
        fitting = [unit for unit in self.display_units if self.units[unit] <= abs(value) * 1.000001]
        unit = fitting[-1] if fitting else self.display_units[0]
        return f"{Decimal(f'{value / float(self.units[unit]):.{digits}g}'):f} {unit}"

    def _in_bytes(self, number: Decimal, bits: str) -> str:
        prefix = bits.lower().partition("b")[0]
        for unit in (each for each in self.units if each.lower() in (f"{prefix}b", f"{prefix}b/s")):
            return f"in bytes that is {(number / 8).normalize():f} {unit}, so write that"
        return f"give bytes, as in '{self.example}'"

    def _scale(self, unit: str, text: str) -> int | Decimal:
        if unit in self.units:  # mJ and MJ differ only in their case
            return self.units[unit]
        spelling = re.sub(r"bytes?", "b", unit.casefold()).replace("μ", "u")
        spelling = re.sub(r"(?<=b)(ps|/sec)$", "/s", spelling)
        for known, scale in self.units.items():
            if known.lower() == spelling:
                return scale
        raise ValueError(
            f"the unit of '{text}' is ambiguous or unknown; use one of {', '.join(self.units)}"
        )


SIZE = Quantity("size", "16 MiB", _DECIMAL_BYTES | _BINARY_BYTES, tuple(_BINARY_BYTES), "B")
BANDWIDTH = Quantity(
    "bandwidth",
    "512 GB/s",
    {f"{unit}/s": scale for unit, scale in SIZE.units.items()},
    tuple(f"{unit}/s" for unit in _DECIMAL_BYTES),
)
FREQUENCY = Quantity(
    "frequency",
    "1.3 GHz",
    {"Hz": 1, "kHz": 10**3, "MHz": 10**6, "GHz": 10**9},
    ("Hz", "MHz", "GHz"),
)
DURATION = Quantity(
    "duration",
    "2.5 us",
    {"ns": Decimal("1e-9"), "us": Decimal("1e-6"), "ms": Decimal("1e-3"), "s": 1},
    ("ns", "us", "ms", "s"),
)
POWER = Quantity("power", "150 W", {"W": 1, "kW": 1000}, ("W",), "W")
_JOULES = {
    **{f"{prefix}J": Decimal(10) ** -(12 - 3 * i) for i, prefix in enumerate("pnum")},
    **{"J": Decimal(1), "kJ": Decimal(10**3), "MJ": Decimal(10**6)},
}
ENERGY = Quantity(
    "quantity of energy", "2.5 mJ", _JOULES | {"Wh": 3600, "kWh": 3_600_000}, tuple(_JOULES)
)


def parse_size(value: object) -> int:
    """Bytes, from an integer or from text with a unit."""
    size = SIZE.parse(value)
    if is_point_grouped(re.sub(r"(?i)\s*b(ytes?)?$", "", str(value).strip())):
        raise ValueError(f"the point in '{value}' is ambiguous; write it as in '16 MiB'")
    if size != int(size) and not str(value).strip()[-1].isalpha():
        raise ValueError(f"'{value}' is not a whole number of bytes; add a unit, as in '16 MiB'")
    return int(size)


def format_size(nbytes: float) -> str:
    """Bytes in binary units, to four digits."""
    return SIZE.format(nbytes)


def format_sizes_apart(first: int, second: int) -> tuple[str, str]:
    """Two sizes to compare, in whole bytes where rounding would make them look the same."""
    texts = format_size(first), format_size(second)
    return texts if texts[0] != texts[1] or first == second else (f"{first:,} B", f"{second:,} B")
