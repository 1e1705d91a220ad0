"""Device faults as a card shows them: at a later wait, and on every call from then on."""

from dataclasses import dataclass

from xpusim.devices.clocks import VectorClock
from xpusim.devices.status import CUDAError, Status, XPUError, enforce_success
from xpusim.devices.streams import Stream
from xpusim.memory.findings import Finding, Kind

_FAULTING = (
    Kind.OUT_OF_BOUNDS_READ,
    Kind.OUT_OF_BOUNDS_WRITE,
    Kind.USE_AFTER_FREE,
    Kind.HOST_POINTER,
    Kind.WRONG_DEVICE,
    Kind.MISALIGNED,
)


@dataclass(frozen=True)
class _Fault:
    finding: Finding
    number: int


class Faults:
    """The first fault on each stream, until the host has waited past one of them."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._pending: dict[int, _Fault] = {}
        self._seen: Finding | None = None

    @property
    def cause(self) -> str | None:
        """The launch to blame, once a fault has surfaced."""
        if self._seen is None:
            return None
        where = f" at {self._seen.location}" if self._seen.location else ""
        return f"the device faulted in {self._seen.launch}{where} ({self._seen.kind})"

    def note(self, finding: Finding, stream: Stream, number: int) -> None:
        if finding.kind in _FAULTING and stream is not stream.owner.host:
            self._pending.setdefault(stream.index, _Fault(finding, number))

    def surface(self, known: VectorClock) -> None:
        """After a host wait, raise if the host has now seen a faulting launch end."""
        if self._seen is None:
            ended = [f for stream, f in self._pending.items() if f.number <= known[stream]]
            if not ended:
                return
            self._seen = min(ended, key=lambda fault: fault.number).finding
        self._raise("wait", XPUError.KEXCEPTION)

    def refuse_launch(self) -> None:
        if self._seen is not None:
            self._raise("launch", XPUError.ABNORMAL)

    def clear(self) -> None:
        self._pending.clear()
        self._seen = None

    def _raise(self, call: str, on_xpu: XPUError) -> None:
        assert self._seen is not None
        misaligned = self._seen.kind is Kind.MISALIGNED
        on_gpu = CUDAError.MISALIGNED_ADDRESS if misaligned else CUDAError.ILLEGAL_ADDRESS
        enforce_success(Status(on_xpu if self._kind == "xpu" else on_gpu, call, self.cause or ""))
