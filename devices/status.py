"""The vendors' status codes, with their real numbers, and turning them into exceptions."""

from enum import IntEnum
from typing import Self, TypeVar

from xpusim.memory.errors import External

T = TypeVar("T")


class XDNNError(IntEnum):
    SUCCESS = 0
    INVALID_PARAM = 1
    RUNTIME_ERROR = 2
    NO_ENOUGH_WORKSPACE = 3
    NOT_IMPLEMENT = 4


class XPUError(IntEnum):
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


class CUDAError(IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    INVALID_CONFIGURATION = 9
    ILLEGAL_ADDRESS = 700
    LAUNCH_OUT_OF_RESOURCES = 701
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILURE = 719


class CutlassStatus(IntEnum):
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
    """What a primitive returns: its vendor's code, and the reason that the vendor never gives."""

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
        else:
            text = f"CUTLASS status {code.value}, {code.name} in {call}"
        return f"{text}: {self.reason}" if self.reason else text

    def __repr__(self) -> str:
        return f"Status({self.describe()})"


def enforce_success(status: Status, call: str | None = None) -> None:
    """Raise External unless the status is zero: Paddle's `PADDLE_ENFORCE_*_SUCCESS`."""
    if status != 0:
        raise External(status.describe(call))


def enforce_not_null(pointer: T | None, detail: str = "") -> T:
    """The pointer, or External for a null: Paddle's `PADDLE_ENFORCE_XDNN_NOT_NULL`."""
    if pointer is None:
        call = "XPU memory is not enough"
        raise External(Status(XDNNError.NO_ENOUGH_WORKSPACE, call, detail).describe())
    return pointer
