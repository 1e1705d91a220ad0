"""Comparing what an answer left in memory with what it should have."""

from typing import Any

import numpy as np

from xpusim.devices.checks.values import difference
from xpusim.memory import Tensor
from xpusim.numerics.arrays import Array
from xpusim.puzzles.puzzle import Case, Input, Output
from xpusim.puzzles.trial import Operand, Trial


def wrong_values(trial: Trial, case: Case, pitfall: str) -> str | None:
    operands = list(trial.operands)
    if case.returns:
        given = trial.returned
        tensors: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if len(tensors) != len(case.returns) or not all(
            isinstance(each, Tensor)
            and each.initialized
            and trial.ctx.device.owns(each.buffer.allocation)
            for each in tensors
        ):
            return f"Return a list of {len(case.returns)} tensors that are on the card."
        pairs = enumerate(zip(case.returns, tensors, strict=True))
        operands += [Operand(f"result {i}", role, tensor) for i, (role, tensor) in pairs]
    for operand in operands:
        if complaint := _wrong(operand.tensor, operand.role, pitfall):
            return f"'{operand.name}' {complaint}" + "." * (complaint[-1] not in ".?")
    return None


def _wrong(tensor: Tensor, role: Input | Output, pitfall: str) -> str | None:
    allocation = tensor.buffer.allocation
    if not allocation.live:
        return "was freed or moved, but it belongs to the caller"
    got: Array = tensor.unpack(tensor.region().array().copy())
    if isinstance(role, Input):
        is_same = np.array_equal(got, role.values)
        return None if is_same else "is an input, but your answer changed it"
    if gaps := allocation.shadow.contents.gaps(allocation.nbytes):
        itemsize = tensor.dtype.itemsize
        count = sum(end - start for start, end in gaps) // itemsize
        if count >= tensor.size:
            return "is never written on the card. Store the result in it"
        if tensor.nbytes == allocation.nbytes:
            first = np.unravel_index(gaps[0][0] // itemsize, tensor.shape)
            return (
                f"has {count:,} of its {tensor.size:,} elements left unwritten, and the first is "
                f"at {[int(each) for each in first]}. Your answer must reach every element"
            )
    if role.compare and got.shape == role.expected.shape:
        return role.compare(got, role.expected)
    if differing := difference(got, role.expected, role.rtol, None):
        # The tolerances allow for rounding, and a student cannot change them.
        return f"{differing.partition(' (rtol')[0]}. {pitfall}".rstrip()
    return None
