// The check of exercise 8. It calls layer_norm on several inputs, and compares with a plain loop.
#pragma once

#include <dlfcn.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "xpu/runtime.h"
#include "xpu/xdnn.h"

namespace xpu = baidu::xpu::api;

int layer_norm(xpu::Context* ctx, const float* x, const float* gain, float* y, int rows,
               int columns, float epsilon);

namespace check {

using Values = std::vector<float>;

struct Case {
  int rows, columns;
  bool has_gain;
  float epsilon;
};

constexpr Case kCases[] = {
    {16, 16, true, 1e-5f}, {24, 40, true, 0.5f}, {33, 7, false, 1e-5f}, {1, 300, false, 1e-3f}};

inline int downloads = 0;

inline Values random_values(size_t count) {
  static std::mt19937 generator;
  Values values(count);
  for (float& value : values) value = generator() % 4001 / 1000.0f - 1;
  return values;
}

inline Values reference(const Case& c, const Values& x, const Values& gain) {
  Values y(x.size());
  for (size_t start = 0; start < x.size(); start += c.columns) {
    double mean = 0, variance = 0;
    for (int j = 0; j < c.columns; ++j) mean += x[start + j] / c.columns;
    for (int j = 0; j < c.columns; ++j) variance += std::pow(x[start + j] - mean, 2) / c.columns;
    const double spread = std::sqrt(variance + c.epsilon);
    for (int j = 0; j < c.columns; ++j) {
      y[start + j] = (x[start + j] - mean) / spread * (c.has_gain ? gain[j] : 1);
    }
  }
  return y;
}

// Prints what came of one case, and says whether it passed.
inline bool passes(xpu::Context* ctx, const Case& c) {
  std::printf("%2d x %3d, %s gain: ", c.rows, c.columns, c.has_gain ? "with" : "  no");
  const Values input = random_values(c.rows * c.columns), gains = random_values(c.columns);
  const size_t bytes = input.size() * sizeof(float);
  float *x, *gain, *y;
  xpu_malloc(reinterpret_cast<void**>(&x), bytes);
  xpu_malloc(reinterpret_cast<void**>(&gain), gains.size() * sizeof(float));
  xpu_malloc(reinterpret_cast<void**>(&y), bytes);
  xpu_memcpy(x, input.data(), bytes, XPU_HOST_TO_DEVICE);
  xpu_memcpy(gain, gains.data(), gains.size() * sizeof(float), XPU_HOST_TO_DEVICE);

  downloads = 0;
  int status = layer_norm(ctx, x, c.has_gain ? gain : nullptr, y, c.rows, c.columns, c.epsilon);
  const bool used_the_host = downloads > 0;
  Values output(input.size());
  if (!status) status = xpu_wait();
  if (!status) status = xpu_memcpy(output.data(), y, bytes, XPU_DEVICE_TO_HOST);
  for (float* buffer : {x, gain, y}) xpu_free(buffer);

  if (status) {
    std::printf("it failed with status %d. The report says why.\n", status);
    return false;
  }
  if (used_the_host) {
    std::puts("layer_norm copies values to the host. A download stalls the card, and is far slower "
              "than its own memory. Do all the arithmetic with XDNN's primitives.");
    return false;
  }
  const Values expected = reference(c, input, gains);
  for (size_t i = 0; i < output.size(); ++i) {
    if (std::fabs(output[i] - expected[i]) <= 1e-4 * (1 + std::fabs(expected[i]))) continue;
    std::printf("y[%zu, %zu] is %g, but should be %g.\n", i / c.columns, i % c.columns, output[i],
                expected[i]);
    return false;
  }
  std::puts("right");
  return true;
}

}  // namespace check

// This stands in front of the library's own, to count the downloads.
int xpu_memcpy(void* destination, const void* source, uint64_t bytes, XPUMemcpyKind kind) {
  static const auto real = reinterpret_cast<decltype(&xpu_memcpy)>(dlsym(RTLD_NEXT, "xpu_memcpy"));
  check::downloads += kind == XPU_DEVICE_TO_HOST;
  return real(destination, source, bytes, kind);
}

int main() {
  xpu::Context* ctx = xpu::create_context();
  bool all_right = true;
  for (const check::Case& each : check::kCases) {
    all_right &= check::passes(ctx, each);
    if (xpu_wait()) break;  // the card has faulted, and every later call would fail
  }
  xpu::destroy_context(ctx);
  std::puts(all_right ? "The values are right. You are done if the report has no error."
                      : "Not solved yet.");
  return all_right ? 0 : 1;
}
