"""Triton's own interpreter as a reference, in the process that also compiles kernels."""

from functools import cache
from unittest.mock import patch

import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

_interpreted = cache(InterpretedFunction)
# The interpreter leaves its own functions in these, where the compiler would find them.
_PATCHED = (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base)


def _restore(before):
    for owner, attributes in before.items():
        for name, value in list(vars(owner).items()):
            if name not in attributes:
                delattr(owner, name)
            elif value is not attributes[name]:
                setattr(owner, name, attributes[name])


def _call(function, *args, **kwargs):
    return _interpreted(function.fn)(*args, **kwargs)


class Interpreted:
    """`Interpreted(kernel)[grid](...)` takes tensors on the CPU."""

    def __init__(self, kernel):
        self._kernel = _interpreted(kernel.fn)

    def __getitem__(self, grid):
        def launch(*args, **kwargs):
            before = {owner: dict(vars(owner)) for owner in _PATCHED}
            try:
                with patch.object(JITFunction, "__call__", _call):
                    self._kernel[grid](*args, **kwargs)
            finally:
                _restore(before)

        return launch
