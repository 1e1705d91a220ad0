"""Virtual devices: contexts, guards, status codes, errors and the vendor libraries."""

from xpusim.devices.backends import CPUContext, GPUContext, XPUContext, create
from xpusim.devices.collectives.communicator import Communicator, communicators
from xpusim.devices.collectives.ranks import on_each_card
from xpusim.devices.context import Context
from xpusim.devices.guard import Guard
from xpusim.devices.measurement import Measurement
from xpusim.devices.status import (
    CUDAError,
    CutlassStatus,
    Status,
    XDNNError,
    XPUError,
    enforce_not_null,
    enforce_success,
)
from xpusim.devices.streams import Event, Stream
from xpusim.devices.vendor import blas, cuda, cutlass, eigen, onednn, xdnn
from xpusim.memory.errors import (
    AlreadyExists,
    EnforceNotMet,
    ExecutionTimeout,
    External,
    Fatal,
    InvalidArgument,
    NotFound,
    OutOfRange,
    PermissionDenied,
    PreconditionNotMet,
    ResourceExhausted,
    Unavailable,
    Unimplemented,
)
from xpusim.memory.findings import Finding, FindingError, FindingWarning, Kind

__all__ = [
    "AlreadyExists",
    "CPUContext",
    "CUDAError",
    "Communicator",
    "Context",
    "CutlassStatus",
    "EnforceNotMet",
    "Event",
    "ExecutionTimeout",
    "External",
    "Fatal",
    "Finding",
    "FindingError",
    "FindingWarning",
    "GPUContext",
    "Guard",
    "InvalidArgument",
    "Kind",
    "Measurement",
    "NotFound",
    "OutOfRange",
    "PermissionDenied",
    "PreconditionNotMet",
    "ResourceExhausted",
    "Status",
    "Stream",
    "Unavailable",
    "Unimplemented",
    "XDNNError",
    "XPUContext",
    "XPUError",
    "blas",
    "communicators",
    "create",
    "cuda",
    "cutlass",
    "eigen",
    "enforce_not_null",
    "enforce_success",
    "on_each_card",
    "onednn",
    "xdnn",
]
