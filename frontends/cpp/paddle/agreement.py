"""Comparing each call's results with those of Paddle's CPU kernel."""

import re
from collections.abc import Sequence
from math import isfinite, prod, sqrt

import numpy as np

from xpusim.devices import Finding, Kind
from xpusim.devices.checks.values import difference
from xpusim.frontends.cpp.cards import Handler
from xpusim.frontends.cpp.channel import Channel
from xpusim.frontends.cpp.paddle.staging import Staging
from xpusim.memory.dtypes import ALL_DTYPES
from xpusim.numerics.arrays import Array
from xpusim.sim.trace import Launch, Task
from xpusim.sim.work import Convolution, Gemm, Reduction, Transfer

# Both sides round, so these are wider than for a comparison with exact values.
_FLOATS = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_PRODUCTS = {**_FLOATS, "int16": 2e-3, "int8": 5e-2}
_TF32 = 4e-3
# What float32 and float64 leave of sums that cancel, relative to the largest input.
_NOISE, _FLOAT64_NOISE = 1e-6, 2e-15
# What is this many times an input's small values is taken for a mask, such as -1e9, and not a term.
_MASK = 1000
# How finely a product's operands are rounded, relative to their largest.
_STEPS, _TF32_STEP = {"int16": 2**-15, "int8": 2**-7}, 2**-11
_TYPES = {each.name: each.numpy for each in ALL_DTYPES} | {
    name: np.dtype(name) for name in ("complex64", "complex128")
}


class Agreement:
    """It judges the calls that `staging` runs."""

    def __init__(self, staging: Staging, channel: Channel) -> None:
        self._staging, self._channel, self._ctx = staging, channel, staging.ctx
        self._first_event = self._errors = 0
        self._peaks: list[float] = []
        self._largest_term = 0.0
        self._expected: tuple[str, Array | None] = ("", None)

    def handlers(self) -> dict[str, Handler]:
        return {
            "paddle_begin": self._begin,
            "paddle_has_values": lambda: self._ctx.device.values,
            "paddle_input_magnitudes": self._add_input,
            "paddle_expect": self._expect,
            "paddle_compare": self._compare,
            "paddle_uncompared": self._note_uncompared,
        }

    def _begin(self, context: int, stream: int, number: int, values: Sequence[str]) -> None:
        self._first_event = len(self._ctx.device.log.events)
        self._peaks, self._largest_term = [], 0.0
        self._errors = self._count_errors()
        self._staging.begin(context, stream, number, values)

    def _count_errors(self) -> int:
        return sum(each.count for each in self._ctx.checks.errors if each.kind != Kind.WRONG_RESULT)

    def _add_input(self, peak: float, small: float) -> None:
        if isfinite(peak):
            self._peaks.append(peak)
            self._largest_term = max(self._largest_term, min(peak, _MASK * small))

    def _expect(
        self, _: int, __: int, dtype: str, shape: list[int], strides: list[int], nbytes: int
    ) -> None:
        self._expected = dtype, self._receive(dtype, shape, strides, nbytes)

    def _compare(
        self,
        parameter: int,
        index: int,
        dtype: str,
        shape: list[int],
        strides: list[int],
        nbytes: int,
    ) -> None:
        checks, kernel = self._ctx.checks, self._staging.running
        # An earlier finding in the call explains wrong values better.
        if not checks.wants(Kind.WRONG_RESULT) or self._count_errors() > self._errors:
            return
        got, (own_dtype, expected) = self._receive(dtype, shape, strides, nbytes), self._expected
        if got is None or expected is None:
            return
        is_widened = own_dtype == "float32" and dtype in ("float16", "bfloat16")
        if dtype != own_dtype and not is_widened:
            problem: str | None = f"is {dtype}, but on the CPU it is {own_dtype}"
        elif got.shape != expected.shape:
            problem = f"has shape {shape}, but on the CPU it has {list(expected.shape)}"
        else:
            problem = self._difference(got, expected)
        if problem:
            name = kernel.label(parameter, index)
            subject = f"'{name}'" if "output" in kernel.roles[parameter] else f"the input '{name}'"
            message = (
                f"{kernel.name} and Paddle's CPU kernel disagree: {subject} {problem}. "
                f"The call had {self._staging.arguments or 'no inputs'}."
            )
            checks.adopt(Finding(Kind.WRONG_RESULT, message, kernel.site, kernel.name, None, name))

    def _difference(self, got: Array, expected: Array) -> str | None:
        if got.dtype.kind == "c":
            got, expected = (np.stack([each.real, each.imag], -1) for each in (got, expected))
        rtol, atol = self._tolerance(got.dtype.name), None
        if rtol:
            noise = _FLOAT64_NOISE if rtol == _FLOATS["float64"] else _NOISE
            peak = np.abs(expected.astype(np.float64)).max(initial=0)
            floor = self._rounding_of_sum(noise)
            if peak < noise * self._largest_term:
                floor = max(floor, 2 * noise * self._largest_term)
            atol = floor if floor > rtol * peak else None
        problem = difference(got, expected, rtol, atol)
        return problem and re.sub(
            r" from the reference(.*) and should be (\S+)",
            r"\1 on the card and \2 on the CPU",
            problem,
        )

    def _tolerance(self, dtype: str) -> float:
        """That of the coarsest arithmetic in the call. Whole numbers must be equal."""
        if dtype not in _FLOATS:
            return 0
        tolerances = [_FLOATS[dtype]]
        for task in self._tasks():
            tolerances += [_FLOATS.get(each.dtype.name, 0) for each in task.views]
            if isinstance(work := task.work, Gemm | Convolution):
                tolerances += [_PRODUCTS.get(work.dtype.name, 0), _TF32 * work.tf32]
        return max(tolerances)

    def _rounding_of_sum(self, noise: float) -> float:
        """How far a call that is one sum or product of its inputs may be out, however it cancels.

        Any other launch may scale the terms or the result, and then nothing is allowed.
        """
        tasks = [
            each
            for each in self._tasks()
            if not (isinstance(each.work, Transfer) or each.name == "findmax")
        ]
        if len(tasks) != 1:
            return 0
        work, peaks = tasks[0].work, sorted(self._peaks)
        if isinstance(work, Reduction) and tasks[0].name == "reduce_sum" and peaks:
            return noise * sqrt(work.length) * peaks[0]
        if isinstance(work, Gemm) and len(peaks) > 1:
            step = _TF32_STEP if work.tf32 else _STEPS.get(work.dtype.name, noise)
            return 2 * step * sqrt(work.k) * prod(peaks[:2])
        return 0

    def _tasks(self) -> list[Task]:
        events = self._ctx.device.log.events[self._first_event :]
        return [each.task for each in events if isinstance(each, Launch)]

    def _receive(
        self, dtype: str, shape: list[int], strides: list[int], nbytes: int
    ) -> Array | None:
        """None for a tensor that has no memory, or whose type NumPy lacks."""
        if dtype not in _TYPES or not (nbytes or 0 in shape):
            return None
        stored = np.empty(nbytes // _TYPES[dtype].itemsize, _TYPES[dtype])
        if nbytes:
            self._channel.receive(stored)
        if not (strides and nbytes):
            return stored.reshape([max(0, each) for each in shape])
        if min(strides) < 0:
            return None
        return np.lib.stride_tricks.as_strided(
            stored, shape, [n * stored.itemsize for n in strides]
        )

    def _note_uncompared(self, reason: str) -> None:
        reason = reason.strip().partition("\n")[0].rstrip(".")
        self._ctx.note(f"{self._staging.running.name} was not compared, as {reason}.")
