// device: kunlun-r200
// A loss is summed on the card, and then printed.
#include <cstdio>

#include "xpu/runtime.h"
#include "xpu/xdnn.h"

namespace xpu = baidu::xpu::api;

int main() {
  xpu::Context* ctx = xpu::create_context();
  xpu::ctx_guard guard(ctx);
  float* errors = guard.alloc<float>(8);
  float* loss = guard.alloc<float>(1);
  if (xpu::constant(ctx, errors, 8, 0.5f) || xpu::reduce_sum(ctx, errors, loss, {8}, {0})) return 1;
  xpu_wait();
  float shown = *loss;  // fault: host-dereference
  std::printf("%g\n", shown);
}
