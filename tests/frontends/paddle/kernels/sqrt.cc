// It defines a kernel that sound.cc calls.
#include "paddle/phi/core/kernel_registry.h"
#include "paddle/phi/kernels/activation_kernel.h"

namespace phi {

template <typename T, typename Context>
void SqrtKernel(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  T* y = dev_ctx.template Alloc<T>(out);
  PADDLE_ENFORCE_XDNN_SUCCESS(xpu::sqrt(dev_ctx.x_context(), x.data<T>(), y, x.numel()), "sqrt");
}

}  // namespace phi

PD_REGISTER_KERNEL(sqrt, XPU, ALL_LAYOUT, phi::SqrtKernel, float) {}
