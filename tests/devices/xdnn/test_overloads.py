"""Old and new forms of one name, which must not get in each other's way in C++."""

import subprocess

from xpusim.frontends.cpp.kit import installed_kit

SOURCE = """
#include <functional>
#include "xpu/xdnn.h"
using namespace baidu::xpu::api;
using In = const float*;
using Gradient = std::function<int(Context*, In, In, In, float*, int)>;
Gradient bare[] = {relu_grad<float>, sigmoid_grad<float>, tanh_grad<float>, exp_grad<float>};
void call(Context* ctx, In x, float* y) {
  relu_grad(ctx, x, x, y, 4);
  sigmoid_grad<float>(ctx, x, x, y, 4);
  adadelta<float, float>(ctx, x, x, x, x, y, y, y, 4, 0.9f, 1e-6f);
  adadelta<float, float>(ctx, y, y, y, y, y, y, y, y, 4, 0.9f, 1e-6f);
}
"""


def test_each_form_compiles(compiler):
    command = ["c++", *installed_kit().compile_flags, "-fsyntax-only", "-xc++", "-"]
    done = subprocess.run(command, input=SOURCE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
