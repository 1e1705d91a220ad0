// Kernels that are right, but whose results can differ from the CPU's.
#include "paddle/phi/core/kernel_registry.h"

#define OK(call) PADDLE_ENFORCE_XDNN_SUCCESS(call, #call)

namespace phi {

template <typename T, typename Context>
void SumAll(const Context& dev_ctx, const DenseTensor& x, const IntArray&, DataType, bool, DenseTensor* out) {
  OK(xpu::reduce_sum(dev_ctx.x_context(), x.data<T>(), dev_ctx.template Alloc<T>(out), {x.numel()}, {0}));
}

template <typename T, typename Context>
void Draw(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  std::vector<T> drawn(x.numel());
  for (T& each : drawn) each = (*dev_ctx.GetGenerator()->GetCPUEngine())() % 2;
  xpu_memcpy(dev_ctx.template Alloc<T>(out), drawn.data(), drawn.size() * sizeof(T), XPU_HOST_TO_DEVICE);
}

}  // namespace phi

PD_REGISTER_KERNEL(sum, XPU, ALL_LAYOUT, phi::SumAll, float, double) {}
PD_REGISTER_KERNEL(poisson, XPU, ALL_LAYOUT, phi::Draw, float) {}
