// A kernel for paddle.sum over the last axis, with a bug: it is right only for a square matrix.
#include "paddle/phi/backends/xpu/enforce_xpu.h"
#include "paddle/phi/core/kernel_registry.h"
#include "paddle/phi/kernels/reduce_sum_kernel.h"

namespace phi {

template <typename T, typename Context>
void SumKernel(const Context& dev_ctx, const DenseTensor& x, const IntArray& dims,
               DataType out_dtype, bool keep_dim, DenseTensor* out) {
  T* sums = dev_ctx.template Alloc<T>(out);
  if (out->numel() == 0) return;
  const int64_t rows = x.dims()[0], columns = x.dims()[1];
  int status = xpu::reduce_sum<T>(dev_ctx.x_context(), x.data<T>(), sums, {columns, rows}, {1});
  PADDLE_ENFORCE_XDNN_SUCCESS(status, "reduce_sum");
}

}  // namespace phi

PD_REGISTER_KERNEL(sum, XPU, ALL_LAYOUT, phi::SumKernel, float) {}
