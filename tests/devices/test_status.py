"""Status codes and exceptions, against the vendors' headers and Paddle's bindings."""

from enum import IntEnum

import numpy as np
import pytest

from xpusim import devices
from xpusim.devices import External, create, enforce_success, xdnn
from xpusim.reports import summarize

CODES = {
    "XDNNError": "INVALID_PARAM=1 RUNTIME_ERROR=2 NO_ENOUGH_WORKSPACE=3 NOT_IMPLEMENT=4",
    "XPUError": """INVALID_DEVICE=701 UNINIT=702 NOMEM=705 NOCPUMEM=706 INVALID_PARAM=707
        NOSUPPORT=712 ABNORMAL=713 KEXCEPTION=714 TIMEOUT=715 BUSY=716 USEAFCLOSE=717 UCECC=718
        HWEXCEPTION=802 DMATIMEOUT=808 DMAABORT=809""",
    "CUDAError": """INVALID_VALUE=1 MEMORY_ALLOCATION=2 INVALID_CONFIGURATION=9 ILLEGAL_ADDRESS=700
        LAUNCH_OUT_OF_RESOURCES=701 MISALIGNED_ADDRESS=716 LAUNCH_FAILURE=719""",
    "CutlassStatus": """MISALIGNED_OPERAND=1 INVALID_DATA_TYPE=2 INVALID_LAYOUT=3 INVALID_PROBLEM=4
        NOT_SUPPORTED=5 WORKSPACE_NULL=6 INTERNAL=7 ARCH_MISMATCH=8 INSUFFICIENT_DRIVER=9
        MEMORY_ALLOCATION=10 INVALID=11""",
}
CATEGORIES = {
    ValueError: {"InvalidArgument": 1},
    RuntimeError: {"NotFound": 2, "AlreadyExists": 4, "PreconditionNotMet": 6}
    | {"PermissionDenied": 7, "ExecutionTimeout": 8, "Unavailable": 10},
    IndexError: {"OutOfRange": 3},
    MemoryError: {"ResourceExhausted": 5},
    NotImplementedError: {"Unimplemented": 9},
    SystemError: {"Fatal": 11},
    OSError: {"External": 12},
}


@pytest.mark.parametrize("library", CODES)
def test_codes_have_their_real_numbers(library):
    found = {f"{code.name}={code.value}" for code in getattr(devices, library)}
    assert found >= {"SUCCESS=0", *CODES[library].split()}


@pytest.mark.parametrize("base", CATEGORIES)
def test_categories_are_the_python_exceptions_that_paddle_raises(base):
    for name, number in CATEGORIES[base].items():
        error = getattr(devices, name)("why")
        assert isinstance(error, base)
        assert (error.code, str(error)) == (number, f"({name}) why")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"x": None}, "x is null"),
        ({"y": None}, "y is null"),
        ({"xshape": [], "permute": []}, "shape"),
        ({"xshape": [2, 0]}, "shape"),
        ({"xshape": [-2, -3]}, "shape"),
        ({"permute": [0, 0]}, "not a permutation"),
    ],
)
def test_xdnn_refuses_bad_arguments_with_a_code_and_launches_nothing(change, reason):
    ctx = create("kunlun-r200")
    x, y = (ctx.to_device(np.ones(6, np.float32)) for _ in range(2))
    status = xdnn.transpose(ctx, **{"x": x, "y": y, "xshape": [2, 3], "permute": [1, 0]} | change)
    assert (status, summarize(ctx).launches) == (1, [])
    with pytest.raises(External, match=f"transpose XDNN Error, XDNN_INVALID_PARAM.*{reason}"):
        enforce_success(status)


@pytest.mark.parametrize(
    ("device", "count", "dtype", "code"),
    [
        ("kunlun-r200", 2**31 - 1, "int8", 0),
        ("kunlun-r200", 2**31, "int8", 1),
        ("kunlun-r200", 2**30 + 1, "float32", 1),  # crosses a 4 GiB boundary
        ("kunlun-p800", 2**31, "float32", 0),
        ("t4", 1, "float32", 1),
    ],
)
def test_xdnn_limits_depend_on_the_device(device, count, dtype, code):
    ctx = create(device, values=False)
    with ctx.allow("int32-overflow"):
        assert xdnn.constant(ctx, ctx.empty(count, dtype), count, 0) == code


@pytest.mark.parametrize(("device", "code"), [("kunlun-r200", 705), ("t4", 2)])
def test_a_failed_malloc_is_null_with_the_runtimes_code(device, code):
    ctx = create(device)
    assert ctx.malloc(2**40, "int8") is None
    assert ctx.last_error == code


class OwnCode(IntEnum):
    BROKEN = 7


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (1, "launch failed with status 1"),
        (np.int32(-2), "launch failed with status -2"),
        (devices.XDNNError.INVALID_PARAM, "launch XDNN Error, XDNN_INVALID_PARAM"),
        (devices.XPUError.NOMEM, "XPU Error <705>, NOMEM in launch"),
        (devices.CUDAError.ILLEGAL_ADDRESS, "CUDA error(700), ILLEGAL_ADDRESS in launch"),
        (devices.CutlassStatus.INTERNAL, "CUTLASS status 7, INTERNAL in launch"),
        (OwnCode.BROKEN, "OwnCode 7, BROKEN in launch"),
    ],
)
def test_any_integer_or_code_can_be_enforced(status, text):
    with pytest.raises(External) as caught:
        enforce_success(status, "launch")
    assert (str(caught.value), caught.value.status) == (f"(External) {text}", status)


def test_zero_passes_and_what_is_no_status_is_refused():
    for status in (0, np.int64(0), devices.XDNNError.SUCCESS):
        enforce_success(status)
    with pytest.raises(devices.InvalidArgument, match="not None"):
        enforce_success(None)
