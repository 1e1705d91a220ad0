// Custom operators: one with a gradient, one in place with a host input, and one with a bug.
#include "paddle/extension.h"
#include "paddle/phi/backends/xpu/enforce_xpu.h"
#include "paddle/phi/backends/xpu/xpu_context.h"

static void scale(const paddle::Tensor& x, float* y, int64_t count, float factor) {
  phi::XPUPlace place(phi::backends::xpu::GetXPUCurrentDeviceId());
  auto* context = static_cast<const phi::XPUContext*>(paddle::experimental::DeviceContextPool::Instance().Get(place));
  PD_CHECK(x.is_xpu(), "x is not on the card");
  PD_CHECK(xpu::scale(context->x_context(), x.data<float>(), y, count, true, factor, 0.0f) == 0);  // short_scaled
}

std::vector<paddle::Tensor> Scaled(const paddle::Tensor& x, float factor) {
  auto out = paddle::empty_like(x);
  scale(x, out.data<float>(), x.numel(), factor);
  const paddle::Tensor host = out.copy_to(paddle::CPUPlace(), true);
  return {out, paddle::full({1}, host.data<float>()[0], x.dtype(), x.place())};
}

std::vector<paddle::Tensor> ScaledGrad(const paddle::Tensor& out_grad, float factor) {
  return {Scaled(out_grad, factor)[0]};
}

void ScaleBy(paddle::Tensor& x, const paddle::Tensor& factor) {
  scale(x, x.data<float>(), x.numel(), factor.data<float>()[0]);  // scale_by
}

std::vector<paddle::Tensor> ShortScaled(const paddle::Tensor& x) {
  auto doubled = paddle::empty(x.shape(), x.dtype(), x.place());
  scale(x, doubled.data<float>(), x.numel() - 2, 2);
  return {doubled};
}

PD_BUILD_OP(scaled).Inputs({"X"}).Outputs({"Out", "First"}).Attrs({"factor: float"}).SetKernelFn(PD_KERNEL(Scaled));
PD_BUILD_GRAD_OP(scaled).Inputs({paddle::Grad("Out")}).Outputs({paddle::Grad("X")}).Attrs({"factor: float"})
    .SetKernelFn(PD_KERNEL(ScaledGrad));
PD_BUILD_OP(scale_by).Inputs({"X", "Factor"}).Outputs({"Out"}).SetInplaceMap({{"X", "Out"}}).SetKernelFn(PD_KERNEL(ScaleBy));
PD_BUILD_OP(short_scaled).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(ShortScaled));
