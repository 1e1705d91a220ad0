"""The vendors' status codes, with their real numbers, and turning them into exceptions."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Self, SupportsIndex, TypeVar

from xpusim.memory.errors import External, InvalidArgument

T = TypeVar("T")


class Code(IntEnum):
    """A vendor's code. It leaves a comparison with a Status to that, which notes the look."""

    def __eq__(self, other: object) -> bool:
        return NotImplemented if isinstance(other, Status) else int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return NotImplemented if isinstance(other, Status) else int.__ne__(self, other)

    __hash__ = int.__hash__


class XDNNError(Code):
    SUCCESS = 0
    INVALID_PARAM = 1
    RUNTIME_ERROR = 2
    NO_ENOUGH_WORKSPACE = 3
    NOT_IMPLEMENT = 4


class XPUError(Code):
    """The XPU runtime's `XPUERR_*`."""

    SUCCESS = 0
    INVALID_DEVICE = 701
    UNINIT = 702
    NOMEM = 705
    NOCPUMEM = 706
    INVALID_PARAM = 707
    NOSUPPORT = 712
    ABNORMAL = 713
    KEXCEPTION = 714
    TIMEOUT = 715
    BUSY = 716
    USEAFCLOSE = 717
    UCECC = 718
    HWEXCEPTION = 802
    DMATIMEOUT = 808
    DMAABORT = 809


class CUDAError(Code):
    SUCCESS = 0
    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    INVALID_CONFIGURATION = 9
    ILLEGAL_ADDRESS = 700
    LAUNCH_OUT_OF_RESOURCES = 701
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILURE = 719


class CutlassStatus(Code):
    SUCCESS = 0
    MISALIGNED_OPERAND = 1
    INVALID_DATA_TYPE = 2
    INVALID_LAYOUT = 3
    INVALID_PROBLEM = 4
    NOT_SUPPORTED = 5
    WORKSPACE_NULL = 6
    INTERNAL = 7
    ARCH_MISMATCH = 8
    INSUFFICIENT_DRIVER = 9
    MEMORY_ALLOCATION = 10
    INVALID = 11


class Status(int):
    """What a library call returns: the vendor's error code, with a `reason` that explains it."""

    code: IntEnum
    call: str
    reason: str

    def __new__(cls, code: IntEnum, call: str, reason: str = "") -> Self:
        status = super().__new__(cls, code)
        status.code, status.call, status.reason = code, call, reason
        return status

    def describe(self, call: str | None = None) -> str:
        """The text of Paddle's error for this status, then the reason."""
        code, call = self.code, call or self.call
        if isinstance(code, XDNNError):
            text = f"{call} XDNN Error, XDNN_{code.name}"
        elif isinstance(code, XPUError):
            text = f"XPU Error <{code.value}>, {code.name} in {call}"
        elif isinstance(code, CUDAError):
            text = f"CUDA error({code.value}), {code.name} in {call}"
        elif isinstance(code, CutlassStatus):
            text = f"CUTLASS status {code.value}, {code.name} in {call}"
        else:
            text = f"{type(code).__name__} {code.value}, {code.name} in {call}"
        return f"{text}: {self.reason}" if self.reason else text

    def __repr__(self) -> str:
        return f"Status({self.describe()})"


class WatchedStatus(Status):
    """A failure that tells whether the program looked at it before letting it go."""

    on_look: Callable[[], None]
    on_drop: Callable[[], None]

    def __getattribute__(self, name: str) -> Any:
        if name in ("code", "reason", "describe"):
            self.on_look()
        return super().__getattribute__(name)

    def __del__(self) -> None:
        self.on_drop()


def _looking(name: str) -> Callable[..., Any]:
    def method(self: WatchedStatus, *args: object) -> Any:
        self.on_look()
        return getattr(int, name)(self, *args)

    return method


_LOOKS = "eq ne lt le gt ge bool int hash format or ror and rand add radd sub rsub mul rmul neg abs"
for _name in _LOOKS.split():
    setattr(WatchedStatus, f"__{_name}__", _looking(f"__{_name}__"))


def enforce_success(status: SupportsIndex, call: str | None = None) -> None:
    """Raise External unless the status is zero: Paddle's `PADDLE_ENFORCE_*_SUCCESS`."""
    if status != 0:
        # Held in a variable, it would form a cycle that keeps the callers' tensors alive.
        raise _as_error(status, call)


def _as_error(status: SupportsIndex, call: str | None) -> External:
    if isinstance(status, IntEnum):
        status = Status(status, "a call")
    if isinstance(status, Status):
        error = External(status.describe(call))
        error.status = status.code
    elif isinstance(status, SupportsIndex):
        error = External(f"{call or 'A call'} failed with status {int(status)}")
        error.status = int(status)
    else:
        raise InvalidArgument(
            f"enforce_success takes a status or an integer, not {status!r}. A function that "
            "returns no status raises its own errors."
        )
    return error


def enforce_not_null(pointer: T | None, detail: str = "") -> T:
    """Return the pointer, or raise External if it is null, like `PADDLE_ENFORCE_XDNN_NOT_NULL`."""
    if pointer is None:
        enforce_success(Status(XDNNError.NO_ENOUGH_WORKSPACE, "XPU memory is not enough", detail))
    assert pointer is not None
    return pointer
