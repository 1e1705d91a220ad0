"""Findings: bugs that real hardware would let pass in silence."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from xpusim.configs.errors import XpusimError, suggest
from xpusim.memory.allocation import Ending
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.origins import CallSite, ScriptSite, Site, TritonSite


class Kind(StrEnum):
    OUT_OF_BOUNDS_READ = "out-of-bounds-read"
    OUT_OF_BOUNDS_WRITE = "out-of-bounds-write"
    USE_AFTER_GUARD = "use-after-guard"
    USE_AFTER_FREE = "use-after-free"
    STALE_POINTER = "stale-pointer"
    DOUBLE_FREE = "double-free"
    INVALID_FREE = "invalid-free"
    LEAK = "leak"
    UNINITIALIZED_READ = "uninitialized-read"
    UNWRITTEN_OUTPUT = "unwritten-output"
    NULL_POINTER = "null-pointer"
    UNCHECKED_STATUS = "unchecked-status"
    TYPE_MISMATCH = "type-mismatch"
    LAYOUT_MISMATCH = "layout-mismatch"
    HOST_POINTER = "host-pointer"
    HOST_DEREFERENCE = "host-dereference"
    WRONG_DEVICE = "wrong-device"
    MISALIGNED = "misaligned"
    OVERLAP = "overlap"
    SHORT_MAX_BUFFER = "short-max-buffer"
    WRONG_RESULT = "wrong-result"
    INT32_OVERFLOW = "int32-overflow"
    WRITE_WRITE_RACE = "write-write-race"
    READ_WRITE_RACE = "read-write-race"
    SCRATCH_RACE = "scratch-race"
    MISSING_WAIT = "missing-wait"
    ON_CHIP_OVERFLOW = "on-chip-overflow"
    MISSING_BARRIER = "missing-barrier"
    COPY_NOT_AWAITED = "copy-not-awaited"
    COPY_SOURCE_OVERWRITTEN = "copy-source-overwritten"
    STEP_LIMIT = "step-limit"
    L3_UNAVAILABLE = "l3-unavailable"
    INT16_SATURATION = "int16-saturation"
    QUANTIZATION_LOSS = "quantization-loss"
    NON_FINITE = "non-finite"
    EARLY_RELEASE = "early-release"
    OUTSIDE_VIEW = "outside-view"
    UNDEFINED_LANES = "undefined-lanes"
    TUNED_IN_PLACE = "tuned-in-place"
    LAUNCH_LIMIT = "launch-limit"
    FAILED_ASSERTION = "failed-assertion"
    COLLECTIVE_MISMATCH = "collective-mismatch"
    COLLECTIVE_ORDER = "collective-order"
    DEADLOCK = "deadlock"


_WARNINGS = (
    *(Kind.L3_UNAVAILABLE, Kind.INT16_SATURATION, Kind.QUANTIZATION_LOSS, Kind.NON_FINITE),
    *(Kind.OUTSIDE_VIEW, Kind.UNDEFINED_LANES, Kind.TUNED_IN_PLACE),
)
_BOUNDS_HINT = "Check the sizes passed against the allocation's; counts and offsets are elements."
_RACE_HINT = "Order the two streams: later.wait(earlier), or later.wait(earlier.record())."
_HINTS = {
    Kind.OUT_OF_BOUNDS_READ: _BOUNDS_HINT,
    Kind.OUT_OF_BOUNDS_WRITE: _BOUNDS_HINT,
    Kind.USE_AFTER_GUARD: "Move its last use inside the guard's `with` block, or make it a tensor "
    "with ctx.empty, which lasts as long as it is referred to.",
    Kind.USE_AFTER_FREE: "Free it after its last use.",
    Kind.STALE_POINTER: "Take tensor.buffer again after ctx.move.",
    Kind.DOUBLE_FREE: "Free it once, on one path.",
    Kind.INVALID_FREE: "Pass the pointer that malloc gave; a guard releases its own scratch.",
    Kind.LEAK: "Call ctx.free on every path, errors included, or take it from a guard.",
    Kind.UNINITIALIZED_READ: "Write or zero it first: new memory holds whatever was there before.",
    Kind.UNWRITTEN_OUTPUT: "Check the sizes passed to the launch, its tails and any early return.",
    Kind.NULL_POINTER: "Test it for None and fall back, or wrap it in enforce_not_null.",
    Kind.UNCHECKED_STATUS: "Wrap the call in enforce_success, or compare its result with 0.",
    Kind.TYPE_MISMATCH: "reinterpret keeps the bits; convert the values with a cast.",
    Kind.LAYOUT_MISMATCH: "Convert it with transfer_layout; a new label moves no element.",
    Kind.HOST_POINTER: "Upload it with ctx.to_device, or ctx.copy it into device memory.",
    Kind.HOST_DEREFERENCE: "Only xpu_memcpy, in the right direction, xpu_free and primitives may "
    "be given device memory.",
    Kind.WRONG_DEVICE: "Copy it with ctx.copy if both cards are in one system, or else pass it "
    "through the host: ctx.to_device(tensor.numpy()).",
    Kind.MISALIGNED: "Round the offset up to the alignment.",
    Kind.OVERLAP: "Write to separate memory; only an elementwise launch may work exactly in place.",
    Kind.SHORT_MAX_BUFFER: "Size it by ctx.spec.max_buffer_floats.",
    Kind.WRONG_RESULT: "Mend any earlier finding first; check_kernel tells rounding from logic.",
    Kind.INT32_OVERFLOW: "Split the work, by batch for example, or index with 64 bits.",
    Kind.WRITE_WRITE_RACE: _RACE_HINT,
    Kind.READ_WRITE_RACE: _RACE_HINT,
    Kind.SCRATCH_RACE: "A guard's exit waits for nothing. Order the streams, keep both buffers "
    "in one guard, or give each stream its own context.",
    Kind.MISSING_WAIT: "Call ctx.synchronize before the host touches it, frees it or lets its "
    "last reference go.",
    Kind.ON_CHIP_OVERFLOW: "Use smaller tiles or fewer stages, and allocate outside loops.",
    Kind.MISSING_BARRIER: "Call tiles.barrier() between the two, and after waiting for a copy.",
    Kind.COPY_NOT_AWAITED: "Call the copy's wait(), or tiles.fence(), first.",
    Kind.COPY_SOURCE_OVERWRITTEN: "Wait for the copy first, or fill a second buffer meanwhile.",
    Kind.STEP_LIMIT: "Check the loop's condition. A program cannot wait for a later one, which "
    "may not have started. If it is only long, raise max_steps.",
    Kind.L3_UNAVAILABLE: "Share one region with XPUContext(device, share_l3=other), give each "
    "context a smaller l3_size, or ask for l3_size=0.",
    Kind.INT16_SATURATION: "Give the tensor's true max, such as findmax's.",
    Kind.QUANTIZATION_LOSS: "Remove the NaN, infinity or outlier, or give each row a scale of its "
    "own.",
    Kind.NON_FINITE: "Look for overflow, a division by zero or the root of a negative number.",
    Kind.EARLY_RELEASE: "Call tiles.barrier() between the last store and the atomic.",
    Kind.OUTSIDE_VIEW: "Index it by its own strides, or pass a contiguous copy.",
    Kind.UNDEFINED_LANES: "Give the load a fill value that does no harm, such as other=0.0 for a "
    "sum. NVIDIA's cards happen to give 0, and others need not.",
    Kind.TUNED_IN_PLACE: "Name the argument in autotune's restore_value, or in reset_to_zero if "
    "it starts as zeros.",
    Kind.LAUNCH_LIMIT: "Put the longest axis of the grid first, or use larger tiles; keep "
    "num_warps within a block's threads.",
    Kind.FAILED_ASSERTION: "Mend the input or the index that the assertion guards.",
    Kind.COLLECTIVE_MISMATCH: "Give every rank the same size, type, reduction and root, padding "
    "a short one, and make the calls in the same order.",
    Kind.COLLECTIVE_ORDER: "Make every rank call the same collectives in the same order.",
    Kind.DEADLOCK: "Make every rank call it. Put calls that must run at once, or that one thread "
    "makes for several ranks, inside `with comm.grouped():`.",
}
_INNER_GUARD_HINT = "Take it from the outer guard before the inner one begins."
# Where the finding is in a tile kernel's program.
_PROGRAM_RACE_HINT = "Give each element to one program, use atomics, or split the launch in two."
_PROGRAM_BOUNDS_HINT = "Mask the lanes that fall outside, as in mask=(i >= 0) & (i < n)."
_PROGRAM_HINTS = {
    Kind.OUT_OF_BOUNDS_READ: _PROGRAM_BOUNDS_HINT,
    Kind.OUT_OF_BOUNDS_WRITE: _PROGRAM_BOUNDS_HINT,
    Kind.WRITE_WRITE_RACE: _PROGRAM_RACE_HINT,
    Kind.READ_WRITE_RACE: _PROGRAM_RACE_HINT,
    Kind.INT32_OVERFLOW: "Widen first: tiles.program_id(0).to(tiles.int64). Hash in uint32.",
    Kind.MISALIGNED: "Pad the rows to the alignment, or load and store instead of copying.",
}
# Where the finding is in a Triton kernel.
_TRITON_HINTS = _PROGRAM_HINTS | {
    Kind.INT32_OVERFLOW: "Widen an operand first, as in tl.program_id(0).to(tl.int64).",
    Kind.MISALIGNED: _HINTS[Kind.MISALIGNED],
    Kind.MISSING_BARRIER: "Call tl.debug_barrier() between the two.",
    Kind.EARLY_RELEASE: "Call tl.debug_barrier() between the last store and the atomic.",
    Kind.ON_CHIP_OVERFLOW: "Use smaller tiles, or a smaller num_stages.",
    Kind.UNINITIALIZED_READ: "torch.empty holds whatever was there before. Use torch.zeros, or "
    "mask those lanes.",
    Kind.STEP_LIMIT: "Check the loop's condition, and that every path frees its lock. A program "
    "cannot wait for a later one, which may not have started.",
}
# Where the finding is in C++.
_CPP_RACE_HINT = "Record an event on the earlier stream, and xpu_stream_wait_event on the later."
_CPP_HINTS = {
    Kind.OUT_OF_BOUNDS_READ: "Check the sizes passed against the allocation's. xpu_malloc and "
    "xpu_memcpy count bytes; guards and primitives count elements.",
    Kind.USE_AFTER_GUARD: "Take it from a ctx_guard whose scope includes every use.",
    Kind.INVALID_FREE: "Pass the pointer that xpu_malloc gave; a guard releases its own scratch.",
    Kind.LEAK: "Call xpu_free on every path, errors included, or take it from a ctx_guard.",
    Kind.NULL_POINTER: "Check xpu_malloc's status, and compare a guard's pointer with nullptr.",
    Kind.UNCHECKED_STATUS: "Compare the call's result with 0, and mend the argument it refuses.",
    Kind.TYPE_MISMATCH: "reinterpret_cast keeps the bits; convert the values with the cast "
    "primitive.",
    Kind.LAYOUT_MISMATCH: "Transpose it first, or give the layout that it has as is_nchw.",
    Kind.HOST_POINTER: "Copy it to the card with xpu_memcpy, and pass the device pointer.",
    Kind.WRONG_DEVICE: "Call xpu_set_device before allocating, or copy it with xpu_memcpy_peer.",
    Kind.SHORT_MAX_BUFFER: "Size it by ctx->max_ptr_size().",
    Kind.WRITE_WRITE_RACE: _CPP_RACE_HINT,
    Kind.READ_WRITE_RACE: _CPP_RACE_HINT,
    Kind.DEADLOCK: "Make every rank call it. Put calls that must run at once, or that one thread "
    "makes for several ranks, between bkcl_group_start and bkcl_group_end.",
    Kind.MISSING_WAIT: "xpu_memcpy waits for no stream; call xpu_wait on that stream first.",
}
_CPP_HINTS[Kind.OUT_OF_BOUNDS_WRITE] = _CPP_HINTS[Kind.OUT_OF_BOUNDS_READ]
# Where the finding is in a PyTorch script.
_SCRIPT_RACE_HINT = "Order the two streams: later.wait_stream(earlier), or later.wait_event(event)."
_SCRIPT_INDEX_HINT = (
    "Check the indices against the size, such as token ids against the vocabulary or labels "
    "against the classes. A card reports this only at some later call."
)
_SCRIPT_HINTS = {
    Kind.OUT_OF_BOUNDS_READ: _SCRIPT_INDEX_HINT,
    Kind.OUT_OF_BOUNDS_WRITE: _SCRIPT_INDEX_HINT,
    Kind.UNINITIALIZED_READ: "torch.empty holds whatever was there before. Use torch.zeros, or "
    "write all of it first.",
    Kind.WRITE_WRITE_RACE: _SCRIPT_RACE_HINT,
    Kind.READ_WRITE_RACE: _SCRIPT_RACE_HINT,
    Kind.MISSING_WAIT: "Synchronize the stream, or an event recorded after the copy, before the "
    "host touches the tensor.",
    Kind.USE_AFTER_FREE: "Call tensor.record_stream(other_stream), or make the tensor's own stream "
    "wait for the other before its last reference goes.",
    Kind.DEADLOCK: "Make every rank of the group call it, outside any test of the rank.",
    Kind.NON_FINITE: "float16 holds at most 65,504. Scale the values down, or do this step in "
    "float32 or bfloat16.",
}


def as_kind(name: str) -> Kind:
    spelling = name.strip().lower().replace("_", "-").replace("ised", "ized")
    spelling = spelling.replace("isation", "ization")
    if spelling not in list(Kind):
        raise InvalidArgument(f"There is no kind of finding '{name}'. {suggest(spelling, Kind)}")
    return Kind(spelling)


class LaunchClue(NamedTuple):
    """Which launch is meant: the last of this name on its stream that uses `buffer`.

    Its number is at most `latest`.
    """

    name: str
    stream: str
    latest: int
    buffer: int | None = None
    site: Site | None = None


class Party(NamedTuple):
    """Another line that has a part in a finding. `role` is a word or two, and `what` its deed."""

    role: str
    what: str
    site: Site | None
    launch: LaunchClue | None = None


def release_party(name: str, site: Site | None, ending: Ending) -> Party:
    how = "is freed here"
    if ending == "move":
        how = "is moved here"
    elif ending != "free":
        inner = "inner " * (ending == "inner guard")
        how = f"is released at the end of the {inner}`with` block that starts here"
        if isinstance(site, CallSite):
            how = f"is released here, where the {inner}guard's scope ends"
    return Party("released", f"'{name}' {how}", site)


@dataclass(slots=True)
class Finding:
    """One bug. `location` is the user's line, and `count` how often it happened there."""

    kind: Kind
    message: str
    location: Site | None = None
    operator: str | None = None
    launch: str | None = None
    buffer: str | None = None
    allocated_at: Site | None = None
    released_at: Site | None = None
    count: int = 1
    # The ids of the first program that it happened in, if that was in a tile kernel.
    program: tuple[int, ...] | None = None
    # The launch that it happened in, the other lines involved, and how its buffer ended.
    culprit: LaunchClue | None = None
    others: tuple[Party, ...] = ()
    ended_by: Ending = "free"

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "warning" if self.kind in _WARNINGS else "error"

    @property
    def hint(self) -> str:
        if self.kind is Kind.USE_AFTER_GUARD and self.ended_by == "inner guard":
            return _INNER_GUARD_HINT
        if isinstance(self.location, TritonSite):
            return _TRITON_HINTS.get(self.kind) or _HINTS[self.kind]
        if isinstance(self.location, ScriptSite):
            return _SCRIPT_HINTS.get(self.kind) or _HINTS[self.kind]
        if isinstance(self.location, CallSite) and self.kind in _CPP_HINTS:
            return _CPP_HINTS[self.kind]
        return (self.program and _PROGRAM_HINTS.get(self.kind)) or _HINTS[self.kind]

    def __str__(self) -> str:
        details = {
            "at": self.location,
            "allocated at": self.allocated_at,
            "released at": self.released_at,
            "hint:": self.hint,
        }
        lines = (f"\n  {label} {value}" for label, value in details.items() if value)
        return f"{self.kind}: {self.message}{''.join(lines)}"


class FindingError(XpusimError, RuntimeError):
    """An error finding, raised where it happened."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class FindingWarning(UserWarning):
    """A warning finding, issued where it happened."""
