"""check_kernel, given a kernel in C++."""

import textwrap

import numpy as np
import psutil
import pytest

from xpusim import testing
from xpusim.devices import InvalidArgument


def test_a_sound_kernel_passes_everywhere(kernels):
    def sgd(param, rate, grad, mixed):
        return param - rate * grad

    earlier = set(psutil.Process().children())
    summary = testing.check_kernel(
        f"{kernels}/sound.cc:sgd",
        sgd,
        {"param": "n c", "rate": "1", "grad": "n c"},
        attrs={"mixed": False},
        dims={"n": range(1, 8), "c": [3, 40]},
        inplace={"param": "param_out"},
        examples=6,
    )
    assert summary.devices == ["kunlun-k200", "kunlun-p800", "kunlun-r200"]
    assert min(summary.compared, summary.gave_up, summary.in_place) > 0
    assert set(psutil.Process().children()) <= earlier


@pytest.mark.parametrize(
    ("name", "reference", "shapes", "options"),
    [
        ("add_n", lambda xs: sum(xs), {"xs": ["n", "n", "n"]}, {}),
        (
            "unbind",
            lambda x, axis: list(x),
            {"x": "n c"},
            {"attrs": {"axis": 0}, "dims": {"n": [1, 2, 3], "c": [2, 5]}},
        ),
        (
            "where",
            lambda condition, x, y: np.where(condition, x, y),
            {"condition": "n", "x": "n", "y": "n"},
            {"dtypes": {"condition": "bool"}},
        ),
    ],
)
def test_lists_and_inputs_of_fixed_types(kernels, name, reference, shapes, options):
    source = f"{kernels}/sound.cc:{name}"
    summary = testing.check_kernel(source, reference, shapes, devices="kunlun-r200", **options)
    assert (summary.dtypes, summary.uncompared) == (["float32"], [])


def test_a_bug_that_needs_a_tight_l3_is_found_and_reproduced(kernels, marked):
    with pytest.raises(testing.KernelMismatch, match="bytes of L3") as failure:
        testing.check_kernel(f"{kernels}/faulty.cc:ceil", lambda x: np.ceil(x), {"x": "n"})
    message, _, code = str(failure.value).partition("To reproduce it:")
    assert f"faulty.cc:{marked('faulty.cc', 'ceil')}" in message
    with pytest.raises(testing.KernelMismatch, match="null-pointer"):
        exec(textwrap.dedent(code), {})


def test_a_bug_in_place_is_found(kernels):
    with pytest.raises(testing.KernelMismatch, match="when 'x' and 'out' share memory"):
        testing.check_kernel(
            f"{kernels}/faulty.cc:subtract",
            lambda x, y: x - y,
            {"x": "n", "y": "n"},
            inplace={"x": "out"},
        )


def test_a_crash_is_a_failure_of_the_case(kernels):
    with pytest.raises(testing.KernelMismatch, match="host-dereference"):
        testing.check_kernel(f"{kernels}/faulty.cc:sign", lambda x: np.sign(x), {"x": "3"})


def test_a_file_of_several_kernels_needs_a_name(kernels):
    with pytest.raises(InvalidArgument, match=r"choose one, as in '.*faulty.cc:abs'"):
        testing.check_kernel(kernels / "faulty.cc", lambda x: x, {"x": "n"})
