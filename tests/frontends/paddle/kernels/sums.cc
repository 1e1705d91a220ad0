// Kernels that are right, but whose results can differ from the CPU's.
#include "paddle/phi/core/kernel_registry.h"

#define OK(call) PADDLE_ENFORCE_XDNN_SUCCESS(call, #call)

namespace phi {

template <typename T, typename Context>
void SumAll(const Context& dev_ctx, const DenseTensor& x, const IntArray&, DataType, bool, DenseTensor* out) {
  OK(xpu::reduce_sum(dev_ctx.x_context(), x.data<T>(), dev_ctx.template Alloc<T>(out), {x.numel()}, {0}));
}

}  // namespace phi

PD_REGISTER_KERNEL(sum, XPU, ALL_LAYOUT, phi::SumAll, float, double) {}
