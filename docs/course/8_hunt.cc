// device: kunlun-r200
// The mean of three frames from a camera. It has one bug.
#include <cstdio>
#include <vector>

#include "xpu/runtime.h"
#include "xpu/xdnn.h"

namespace xpu = baidu::xpu::api;

int add_to(xpu::Context* ctx, float* total, const float* frame, int pixels) {
  return xpu::add(ctx, total, frame, total, pixels);
}

int average(xpu::Context* ctx, const float* frames, float* mean, int count, int pixels) {
  xpu::ctx_guard guard(ctx);
  float* sum = guard.alloc_l3_or_gm<float>(pixels);
  if (!sum) return xpu::NO_ENOUGH_WORKSPACE;
  for (int i = 0; i < count; ++i) {
    if (int status = add_to(ctx, sum, frames + i * pixels, pixels)) return status;
  }
  return xpu::scale(ctx, sum, mean, pixels, true, 1.0f / count, 0.0f);
}

int main() {
  std::vector<float> input = {1, 10, 2, 20, 6, 60}, output(2);
  const size_t input_bytes = input.size() * sizeof(float);
  const size_t output_bytes = output.size() * sizeof(float);
  xpu::Context* ctx = xpu::create_context();
  float *frames, *mean;
  if (xpu_malloc(reinterpret_cast<void**>(&frames), input_bytes)) return 1;
  if (xpu_malloc(reinterpret_cast<void**>(&mean), output_bytes)) return 1;
  if (xpu_memcpy(frames, input.data(), input_bytes, XPU_HOST_TO_DEVICE)) return 1;
  if (average(ctx, frames, mean, 3, 2) || xpu_wait()) return 1;
  if (xpu_memcpy(output.data(), mean, output_bytes, XPU_DEVICE_TO_HOST)) return 1;
  std::printf("the mean is %g %g\n", output[0], output[1]);
  xpu_free(frames);
  xpu_free(mean);
  xpu::destroy_context(ctx);
}
