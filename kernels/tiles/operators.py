"""Python's operators and NumPy's methods on a tile, each spelt as a call of the language."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.memory import Buffer, Region, Tensor

_OPERATORS: set[np.ufunc] = set()


def _binary(ufunc: np.ufunc, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if isinstance(other, (Operators, int, float)):
            return self.combine(ufunc, other, swapped)
        if isinstance(other, np.generic):
            return self.combine(ufunc, other.item(), swapped)
        if isinstance(other, Tensor | Buffer | Region):
            raise InvalidArgument(f"A kernel reaches only its arguments; pass it {other!r}.")
        return NotImplemented

    _OPERATORS.add(ufunc)
    return method


def _function(name: str) -> Callable[..., Any]:
    """The functions make tiles, so they cannot be imported before the class exists."""

    def method(*args: Any, **kwargs: Any) -> Any:
        return getattr(import_module("xpusim.kernels.tiles.functions"), name)(*args, **kwargs)

    return method


class Operators:
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy would compute at no cost. But its scalars come here from an operator's left."""
        left = inputs[0]
        if ufunc not in _OPERATORS or method != "__call__":
            raise InvalidArgument(
                f"np.{ufunc.__name__} does not run on a device. Use the functions of tiles, such "
                "as tiles.exp, tiles.maximum, tiles.sum and tiles.dot."
            )
        if options or not isinstance(left, np.generic | np.ndarray) or left.ndim:
            raise InvalidArgument(
                "A tile does not mix with NumPy's arrays and functions. Upload an array with "
                "ctx.to_device, pass that to the kernel, and load from it."
            )
        return _binary(ufunc, True)(self, left.item())

    __add__ = __radd__ = _binary(np.add)
    __mul__ = __rmul__ = _binary(np.multiply)
    __and__ = __rand__ = _binary(np.bitwise_and)
    __or__ = __ror__ = _binary(np.bitwise_or)
    __xor__ = __rxor__ = _binary(np.bitwise_xor)
    __sub__, __rsub__ = _binary(np.subtract), _binary(np.subtract, True)
    __truediv__, __rtruediv__ = _binary(np.true_divide), _binary(np.true_divide, True)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _binary(np.floor_divide, True)
    __mod__, __rmod__ = _binary(np.remainder), _binary(np.remainder, True)
    __pow__, __rpow__ = _binary(np.power), _binary(np.power, True)
    __lshift__, __rlshift__ = _binary(np.left_shift), _binary(np.left_shift, True)
    __rshift__, __rrshift__ = _binary(np.right_shift), _binary(np.right_shift, True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __matmul__ = _function("dot")
    sum, max, min = _function("reduce_sum"), _function("reduce_max"), _function("reduce_min")
