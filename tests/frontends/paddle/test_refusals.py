"""What cannot be built exits with status 2, its cause and its fix."""

import sys
from pathlib import Path

import pytest

REGISTERED = """
#include "paddle/phi/core/kernel_registry.h"
#include "paddle/phi/kernels/{header}.h"
namespace phi {{
void Helper(const XPUContext&, float*);
template <typename T, typename Context>
void AbsKernel(const Context& dev_ctx, const DenseTensor& x, {more} DenseTensor* out) {{ {body}; }}
}}
PD_REGISTER_KERNEL(abs, XPU, ALL_LAYOUT, phi::AbsKernel, float) {{}}
"""


def refusal(execute):
    Path("script.py").write_text("import paddle")
    done = execute("--load=kernel.cc", "script.py")
    assert (done.status, done.report) == (2, None)
    assert "Traceback" not in done.err
    return done.err


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        (None, "PaddlePaddle, which is not installed"),
        ("", "is not PaddlePaddle"),
        ("full_version = '2.6.2'", "Paddle 2.6.2 is installed, but xpusim supports only 3.3"),
        ("full_version = '3.30.0'", "Paddle 3.30.0 is installed"),
        ("full_version = '3.3.1'\ncuda_version = '12.6'", "built for CUDA"),
        ("full_version = '3.3.1'\nxpu_xre_version = '5.0'", "built for XPU"),
        ("full_version = '3.3.1'", "This build of Paddle has no"),
    ],
)
def test_a_paddle_that_will_not_do(execute, monkeypatch, tmp_path, facts, said):
    Path("kernel.cc").write_text("")
    if facts is None:
        monkeypatch.setitem(sys.modules, "paddle", None)
    else:
        Path("site/paddle/version").mkdir(parents=True)
        Path("site/paddle/__init__.py").write_text("raise SystemExit('it was imported')")
        Path("site/paddle/version/__init__.py").write_text(facts)
        monkeypatch.delitem(sys.modules, "paddle", raising=False)
        monkeypatch.syspath_prepend(tmp_path / "site")
    error = refusal(execute)
    assert said in error
    assert "pip install paddlepaddle==3.3.1" in error


@pytest.mark.parametrize(
    ("header", "more", "body", "said"),
    [
        ("abs_kernel", "int axis,", "", "kernel.cc:9: AbsKernel has other parameters than in"),
        ("abs_kernel", "", "Helper(dev_ctx, nullptr)", "phi::Helper\nGive the file that defines"),
        ("no_kernel", "", "", "has no such header"),
    ],
)
def test_a_kernel_that_does_not_build(kernels, execute, header, more, body, said):
    Path("kernel.cc").write_text(REGISTERED.format(header=header, more=more, body=body))
    assert said in refusal(execute)


def test_a_kernel_that_computes_with_eigen_is_told_to_install_it(kernels, execute, monkeypatch):
    monkeypatch.setattr("xpusim.frontends.cpp.paddle.headers._USUAL_EIGEN", ())
    body = "EigenVector<T>::Flatten(*out).setZero()"
    Path("kernel.cc").write_text(REGISTERED.format(header="funcs/eigen/common", more="", body=body))
    assert "apt install libeigen3-dev" in refusal(execute)


def test_no_compiler(kernels, execute, monkeypatch):
    Path("kernel.cc").write_text("")
    monkeypatch.setenv("XPUSIM_CACHE", "empty")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    assert "apt install g++" in refusal(execute)
