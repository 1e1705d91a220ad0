// device: kunlun-r200
// The sum of each row's squares.
#include <cstdio>
#include <vector>

#include "xpu/runtime.h"
#include "xpu/xdnn.h"

namespace xpu = baidu::xpu::api;

int squared_norms(xpu::Context* ctx, const float* x, float* y, int rows, int columns) {
  xpu::ctx_guard guard(ctx);
  float* squares = guard.alloc_l3_or_gm<float>(rows * columns);
  if (!squares) return xpu::NO_ENOUGH_WORKSPACE;
  if (int status = xpu::square(ctx, x, squares, rows * columns)) return status;
  return xpu::reduce_sum(ctx, squares, y, {rows, rows}, {1});  // fault: out-of-bounds-read
}

int main() {
  const int rows = 32, columns = 30;
  std::vector<float> ones(rows * columns, 1.0f), norms(rows);
  xpu::Context* ctx = xpu::create_context();
  float *x, *y;
  xpu_malloc(reinterpret_cast<void**>(&x), ones.size() * sizeof(float));
  xpu_malloc(reinterpret_cast<void**>(&y), norms.size() * sizeof(float));
  xpu_memcpy(x, ones.data(), ones.size() * sizeof(float), XPU_HOST_TO_DEVICE);
  if (squared_norms(ctx, x, y, rows, columns) || xpu_wait()) return 1;
  xpu_memcpy(norms.data(), y, norms.size() * sizeof(float), XPU_DEVICE_TO_HOST);
  std::printf("%g\n", norms[0]);
  xpu_free(x);
  xpu_free(y);
  xpu::destroy_context(ctx);
  return norms[0] == columns ? 0 : 1;
}
