"""The virtual card under a PyTorch program: all of its state, and its trace."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from xpusim.configs import DeviceSpec
from xpusim.devices import create
from xpusim.devices.checks.collector import Mode
from xpusim.devices.context import Context
from xpusim.frontends.pytorch.checks import TensorChecks, mark_written
from xpusim.frontends.pytorch.memory import CONTEXT_BYTES, CardMemory
from xpusim.frontends.pytorch.origins import Origins
from xpusim.frontends.pytorch.queues import Queues
from xpusim.frontends.pytorch.ranks import CollectiveCall, Rank
from xpusim.frontends.pytorch.support import require_card
from xpusim.frontends.pytorch.tensors import (
    CUDA,
    C,
    Geometry,
    Storage,
    bind,
    host_tensor,
    new_tensor,
    set_storage,
    storage_of,
    type_name,
)
from xpusim.memory.errors import PreconditionNotMet, Unimplemented
from xpusim.memory.origins import GIVEN_ORIGIN
from xpusim.memory.ranges import Extent
from xpusim.sim.memories import Memories
from xpusim.sim.placing import under_pytorch
from xpusim.sim.trace import Assumption, Call, Framework, SpaceUsage, Trace

# An estimate still computes tensors up to these sizes, since scripts branch on them.
KEPT_FLOATS, KEPT_INTEGERS = 2**12, 2**22
# What a Kunlun card answers when a script asks what it can do.
_ASSUMED_CAPABILITY = 8.0
_call = cache(Call)


class _PerThread(threading.local):
    depth = 0
    # Whether copies to the card are of a module's weights, which are shown beside the latency.
    is_staging = False
    # Whether the script has asked for the card by name, which is what moves an absent weight there.
    is_uploading = False


class Card:
    """With `values` false it estimates. `observer` is called after each outermost operator.

    Each of its `extensions` is given the patches and the card, whenever it is plugged in. With a
    `rank` it is one card of a distributed job.
    """

    def __init__(
        self,
        spec: DeviceSpec,
        *,
        values: bool,
        checks: Mode,
        extensions: Sequence[Callable[..., None]] = (),
        rank: Rank | None = None,
    ) -> None:
        require_card(spec)
        self.spec = spec = under_pytorch(spec)
        self.values, self.extensions = values, extensions
        self.capability: float = vars(spec).get("compute_capability", _ASSUMED_CAPABILITY)
        self.ctx: Context = create(spec, values=values, checks=checks)
        self.rank, self.ordinal = rank, rank.local if rank else 0
        self.ctx.device.system.spec = rank.system if rank else None
        self.log, self.lock, self.thread = self.ctx.device.log, threading.RLock(), _PerThread()
        self.origins, self.queues = Origins(), Queues(self.ctx)
        self.memory = CardMemory(self.ctx, self.queues, self.origins)
        self.checks = TensorChecks(self.ctx, self.queues)
        self.observer: Callable[[], None] | None = None
        # Raises a Ctrl-C that is waiting for the next operator.
        self.interrupt: Callable[[], None] | None = None
        # How often each line has branched on an unknown value since an optimiser last stepped.
        self.guessed_branches: dict[object, int] = {}
        # Whether a module has been called on it, and whether the host holds any made-up values.
        self.has_started = self.has_absent_weights = self.has_given_zeros = False
        # Whether the script has started a process group.
        self.has_peers = False
        self.collectives: list[CollectiveCall] = []
        # Modules that a card hands whole to a library, which launches their kernels from C++.
        self.library_modules: set[str] = set()
        self.notes: set[str] = set()

    @contextmanager
    def calling(self, host_work: str | None) -> Iterator[None]:
        """An operator. The host is charged for the outermost, as for this kind of call."""
        thread = self.thread
        if thread.depth:
            yield
            return
        if self.interrupt:
            self.interrupt()
        with self.lock, C.DisableTorchFunction(), C._DisableAutocast():
            self.memory.settle()
            queue = self.queues.thread
            origin, stream = self.origins.find(own := queue.stream)
            if own is queue.caller:
                # FSDP makes its weights' views where it gathers them, but orders no work there.
                stream = own if stream in self.queues.communicating else stream
                self.queues.follow_backward(stream)
            else:
                stream = own
            token, thread.depth, queue.stream = GIVEN_ORIGIN.set(origin), 1, stream
            charged = host_work if not thread.is_staging else None
            if charged and origin.layer in self.library_modules:
                charged = "runtime"
            if charged:
                self.log.record(_call(charged, False))
            try:
                yield
            finally:
                if charged:
                    self.log.record(_call(charged, True))
                thread.depth, queue.stream = 0, own
                GIVEN_ORIGIN.reset(token)
            if self.observer:
                self.observer()

    @contextmanager
    def staging(self) -> Iterator[None]:
        outer, self.thread.is_staging = self.thread.is_staging, True
        try:
            yield
        finally:
            self.thread.is_staging = outer

    def setting_up(self) -> AbstractContextManager[None]:
        """Moving weights is staging before the first step. Later it is part of the work."""
        is_early = not self.has_started and self.queues.thread.stream is self.queues.default
        return self.staging() if is_early else nullcontext()

    def spend(self, host_work: str) -> None:
        """A call that only takes the host's time."""
        if not (self.thread.depth or self.thread.is_staging):
            with self.lock:
                self.log.record(_call(host_work, False))
                self.log.record(_call(host_work, True))

    def keeps(self, geometry: Geometry) -> bool:
        """Whether the values of such a tensor are worth having."""
        is_float = geometry.dtype.is_floating_point or geometry.dtype.is_complex
        return self.values or geometry.size <= (KEPT_FLOATS if is_float else KEPT_INTEGERS)

    def empty(self, geometry: Geometry, name: str) -> Tensor:
        return new_tensor(self.storage(geometry, name), geometry)

    def storage(self, geometry: Geometry, name: str) -> Storage:
        label = f"{type_name(geometry.dtype)}{list(geometry.shape)} from {name}"
        return self.memory.allocate(self, geometry.nbytes, label, self.keeps(geometry))

    def resize(self, tensor: Tensor, geometry: Geometry) -> Tensor:
        """Give it another shape, and if need be a larger storage that starts with the old bytes."""
        old, offset = storage_of(tensor), int(tensor.storage_offset())
        elements = offset + geometry.nbytes // tensor.itemsize
        if not geometry.size or elements * tensor.itemsize <= old.nbytes:
            return set_storage(tensor, tensor.untyped_storage(), geometry, offset)
        whole = geometry if not offset else Geometry((elements,), (1,), tensor.dtype)
        new = self.storage(whole, "aten::resize_")
        if old.nbytes:
            new.known, new.guesses = new.known and old.known, old.guesses
            if old.is_written:
                mark_written(new, Extent(0, old.nbytes))
            else:  # which of its parts were written is not carried over
                new.is_written = True
            if new.known and old.data is not None:
                span = Geometry((old.nbytes,), (1,), torch.uint8)
                host_tensor(new.bytes(), span).copy_(host_tensor(old.data, span))
        return bind(tensor, new, geometry, offset)

    def resize_storage(self, untyped: torch.UntypedStorage, nbytes: int) -> None:
        """In place, under all its views. FSDP frees its gathered weights so, and regrows them."""
        old: Storage = vars(untyped)["behind"]
        if nbytes and old.nbytes:
            raise Unimplemented(
                "A storage on the card can be resized only to or from 0 bytes. Resize its tensor."
            )
        with self.calling("allocation"):
            geometry = Geometry((nbytes,), (1,), torch.uint8)
            label = f"a storage of {nbytes:,} bytes from resize_"
            new = self.memory.allocate(self, nbytes, label, self.values)
            new.is_learnt, new.is_regrown = old.is_learnt, True
            if old.role:
                self.memory.label(new, old.role)
            untyped._swap_data_ptr_(new_tensor(new, geometry).untyped_storage())  # type: ignore[attr-defined]
            vars(untyped)["behind"] = new

    def absent(self, geometry: Geometry) -> Tensor:
        """A tensor that claims to be on the host, and has neither values nor memory."""
        storage = Storage(self, geometry.nbytes, known=False)
        storage.is_written = True
        return new_tensor(storage, geometry)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            self.ctx.note(text)

    def assume(self, text: str) -> None:
        self.log.record(Assumption(text, GIVEN_ORIGIN.get().site or self.origins.site()))

    def explain(self, error: BaseException) -> None:
        """Report the finding behind a library's error, now that nothing has caught it."""
        if report := vars(error).pop("report_finding", None):
            with self.ctx.checks.collecting() if self.ctx.checks.enabled else nullcontext():
                report()
        elif error.__cause__:
            self.explain(error.__cause__)

    def outline(self) -> Trace:
        """The trace so far without its events, which takes no time to make."""
        with self.lock:
            self.memory.settle()
            trace = self.ctx.device.system.trace_of((), (), self.ctx.checks.findings)
        usage = SpaceUsage(self.spec.gm.size, self.memory.peak_reserved_bytes, 0.0)
        framework = Framework(str(torch.__version__), CONTEXT_BYTES, self._rank_run)
        return replace(
            trace,
            usage={**Memories(0, self.spec, False).usage(), (0, "gm"): usage},
            framework=framework,
        )

    @property
    def _rank_run(self) -> int | None:
        return self.rank.number if self.rank and self.has_peers else None

    def trace(self) -> Trace:
        with self.lock:
            return replace(self.outline(), events=self.log.events[:])


class _Slot:
    """PyTorch has one spare backend for the whole process, so one card is plugged in at a time."""

    card: Card | None = None
    is_active = False
    # What its tensors give as their device.
    cuda = CUDA


SLOT = _Slot()


def current_card() -> Card:
    """After its block has ended, the last card still serves the tensors that outlive it."""
    if SLOT.card is None:
        raise PreconditionNotMet("There is no virtual card; use `with runner.VirtualCard(...)`.")
    return SLOT.card
