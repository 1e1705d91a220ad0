"""The functions of NVIDIA's libdevice, by symbol. They are computed exactly, and rounded once."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from xpusim.frontends.triton.numbers import DType, high_product, saturated, unsigned, widened
from xpusim.numerics.activations import (
    ARC_OPS,
    ERF_OPS,
    EXP_OPS,
    LOG_OPS,
    SINE_OPS,
    SPECIAL_OPS,
    TANH_OPS,
)

Function: TypeAlias = Callable[..., Any]
# A function, and the lane operations that it takes for each element.
Routine: TypeAlias = tuple[Function, float]


def _double(x: Any) -> Any:
    return x.astype(np.float64)


def _norm(*parts: Any) -> Any:
    return reduce(np.hypot, parts)


def _half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return whole + np.copysign(np.abs(x - whole) >= 0.5, x)


def _remainder(x: Any, y: Any) -> Any:
    """IEEE's, whose quotient is the nearest whole number, or else the even one."""
    rest = np.fmod(_double(x), 2 * _double(y))
    return np.where(np.isinf(y) & np.isfinite(x), x, rest - np.rint(rest / y) * y)


def _sinpi(x: Any) -> Any:
    turns = np.fmod(_double(x), 2)
    return np.where(turns == np.rint(turns), 0 * x, np.sin(np.pi * turns))


def _logb(x: Any) -> Any:
    return np.where(np.isfinite(x), np.where(x == 0, -np.inf, np.frexp(x)[1] - 1), np.abs(x))


def _ilogb(x: Any) -> Any:
    return saturated(np.where(np.isnan(x), -np.inf, _logb(x)), np.dtype(np.int32))


def _bits(x: Any) -> Any:
    """Along a new last axis, from the lowest."""
    places = np.arange(8 * x.itemsize, dtype=unsigned(x).dtype)
    return unsigned(x)[..., None] >> places & 1


def _reversed_bits(x: Any) -> Any:
    bits = _bits(x)[..., ::-1]
    return (bits << np.arange(bits.shape[-1], dtype=bits.dtype)).sum(-1, dtype=bits.dtype)


def _leading_zeros(x: Any) -> Any:
    return np.where(x == 0, 8 * x.itemsize, _bits(x)[..., ::-1].argmax(-1))


def _permuted_bytes(x: Any, y: Any, selector: Any) -> Any:
    both = _long(y, True) << 32 | _long(x, True)
    return sum((both >> 8 * (selector >> 4 * at & 7) & 255) << 8 * at for at in range(4))


def _long(x: Any, is_unsigned: bool = False) -> Any:
    return (unsigned(x) if is_unsigned else x).astype(np.int64)


_BY_COST: list[tuple[float, dict[str, Function]]] = [
    (
        1,
        {
            **dict.fromkeys(("abs", "llabs", "fabs"), np.abs),
            **dict.fromkeys(("rint", "nearbyint", "llrint"), np.rint),
            **dict.fromkeys(("isnan", "isnand"), np.isnan),
            **dict.fromkeys(("isinf", "isinfd"), np.isinf),
            **dict.fromkeys(("finite", "isfinited"), np.isfinite),
            **dict.fromkeys(("signbit", "signbitd"), np.signbit),
            **dict.fromkeys(("popc", "popcll"), lambda x: np.bitwise_count(unsigned(x))),
            **dict.fromkeys(("clz", "clzll"), _leading_zeros),
            **dict.fromkeys(("ffs", "ffsll"), lambda x: np.where(x, _bits(x).argmax(-1) + 1, 0)),
            **dict.fromkeys(("brev", "brevll"), _reversed_bits),
            **dict.fromkeys(("mulhi", "mul64hi"), high_product),
            **dict.fromkeys(
                ("umulhi", "umul64hi"), lambda a, b: high_product(unsigned(a), unsigned(b))
            ),
            "floor": np.floor,
            "ceil": np.ceil,
            "trunc": np.trunc,
            "copysign": np.copysign,
            "fma": lambda a, b, c: _double(a) * b + c,
            "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
            "fdim": lambda x, y: np.where(x <= y, 0, x - y),
            "byte_perm": _permuted_bytes,
            "mul24": lambda a, b: (a << 8 >> 8) * (b << 8 >> 8),
            "umul24": lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF),
            "hadd": lambda a, b: _long(a) + b >> 1,
            "rhadd": lambda a, b: _long(a) + b + 1 >> 1,
            "uhadd": lambda a, b: _long(a, True) + unsigned(b) >> 1,
            "urhadd": lambda a, b: _long(a, True) + unsigned(b) + 1 >> 1,
            "sad": lambda a, b, c: np.abs(_long(a) - b) + c,
            "usad": lambda a, b, c: np.abs(_long(a, True) - unsigned(b)) + c,
            "double2hiint": lambda x: x.view(np.int64) >> 32,
            "double2loint": lambda x: x.view(np.int64),
            "hiloint2double": lambda high, low: (_long(high) << 32 | unsigned(low)).view(
                np.float64
            ),
        },
    ),
    (
        SPECIAL_OPS,
        {
            **dict.fromkeys(("round", "llround"), _half_away),
            **dict.fromkeys(("ldexp", "scalbn"), np.ldexp),
            **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(_double(x))),
            "sqrt": np.sqrt,
            "exp2": np.exp2,
            "log2": np.log2,
            "nextafter": np.nextafter,
            "logb": _logb,
            "ilogb": _ilogb,
            "fdivide": np.true_divide,
            "rcp64h": np.reciprocal,
        },
    ),
    (EXP_OPS, {"exp": np.exp, "exp10": lambda x: 10 ** _double(x)}),
    (LOG_OPS, {"log": np.log, "log10": np.log10}),
    (
        SINE_OPS,
        {
            "sin": np.sin,
            "cos": np.cos,
            "sinpi": _sinpi,
            "cospi": lambda x: _sinpi(np.fmod(_double(x), 2) + 0.5),
        },
    ),
    (TANH_OPS, {"tanh": np.tanh, "sinh": np.sinh, "cosh": np.cosh, "tan": np.tan}),
    (
        ERF_OPS,
        {
            **{
                name: getattr(special, name)
                for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv")
            },
            "expm1": np.expm1,
            "log1p": np.log1p,
            "normcdf": special.ndtr,
            "normcdfinv": special.ndtri,
        },
    ),
    (
        ARC_OPS,
        {
            **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
            **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
            **dict.fromkeys(("hypot", "norm3d", "norm4d"), _norm),
            **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *parts: 1 / _norm(*parts)),
            "cbrt": np.cbrt,
            "rcbrt": lambda x: 1 / np.cbrt(x),
            "fmod": np.fmod,
            "remainder": _remainder,
        },
    ),
    # Assumed: a few polynomials, chosen by the range.
    (
        3 * ARC_OPS,
        {
            **{name: getattr(special, name) for name in ("j0", "j1", "y0", "y1", "yn")},
            **dict.fromkeys(("pow", "powi"), lambda x, y: np.power(_double(x), y)),
            "jn": special.jv,
            "cyl_bessel_i0": special.i0,
            "cyl_bessel_i1": special.i1,
            "lgamma": special.gammaln,
            "tgamma": special.gamma,
        },
    ),
]
_ROUTINES = {name: (each, ops) for ops, named in _BY_COST for name, each in named.items()}
_ROUNDED: dict[str, Function] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.true_divide},
    **{"rcp": np.reciprocal, "sqrt": np.sqrt, "maf": lambda a, b, c: a * b + c},
}
_ROUNDED["ma"] = _ROUNDED["maf"]
_TO_WHOLE: dict[str, Function] = {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}


def routine(symbol: str, result: DType) -> Routine | None:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if found := _ROUTINES.get(name) or _ROUTINES.get(name.removesuffix("f")):
        function, ops = found
        return lambda *operands: np.asarray(function(*map(widened, operands))).astype(
            result, copy=False
        ), ops
    if "_as_" in name:
        return lambda x: x.view(result), 0
    if conversion := re.fullmatch(r"(u?)\w+2(u?)\w+_r([nzud])", name):
        return _conversion(conversion[1], conversion[2], conversion[3], result), 1
    if (rounded := re.fullmatch(r"[fd](\w+)_r([nzud])", name)) and rounded[1] in _ROUNDED:
        exact, mode = _ROUNDED[rounded[1]], rounded[2]
        ops = SPECIAL_OPS if rounded[1] in ("div", "rcp", "sqrt") else 1
        return lambda *xs: _directed(
            exact(*(x.astype(np.longdouble) for x in xs)), result, mode
        ), ops
    return None


def _conversion(from_unsigned: str, to_unsigned: str, mode: str, result: DType) -> Function:
    if result.kind == "i":
        held = np.dtype(f"u{result.itemsize}") if to_unsigned else result
        return lambda x: saturated(_TO_WHOLE[mode](x), held).astype(result)
    return lambda x: _directed(
        (unsigned(x) if from_unsigned else x).astype(np.longdouble), result, mode
    )


def _directed(exact: Any, result: DType, mode: str) -> Any:
    """Rounded to the nearest, toward zero, up or down."""
    nearest = exact.astype(result)
    if mode == "n":
        return nearest
    goal = result.type({"z": 0, "u": np.inf, "d": -np.inf}[mode])
    is_past = (nearest != exact) & ((nearest < exact) == (goal > exact))
    return np.where(is_past, np.nextafter(nearest, goal), nearest)
