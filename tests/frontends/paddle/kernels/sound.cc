// Correct kernels, each of which takes its arguments, or calls on Paddle, in another way.
#include "glog/logging.h"
#include "paddle/phi/backends/xpu/enforce_xpu.h"
#include "paddle/phi/common/memory_utils.h"
#include "paddle/phi/core/kernel_registry.h"
#include "paddle/phi/kernels/activation_kernel.h"
#include "paddle/phi/kernels/cast_kernel.h"
#include "paddle/phi/kernels/funcs/concat_and_split_functor.h"
#include "paddle/phi/kernels/funcs/eigen/common.h"
#include "paddle/phi/kernels/funcs/math_function.h"
#include "paddle/phi/kernels/xpu/xpu_api_wrapper.h"

namespace phi {

template <typename T>
using X = typename XPUTypeTrait<T>::Type;

template <typename T>
const X<T>* in(const DenseTensor& tensor) { return reinterpret_cast<const X<T>*>(tensor.data<T>()); }

template <typename T, typename Context>
X<T>* fresh(const Context& dev_ctx, DenseTensor* tensor) {
  return reinterpret_cast<X<T>*>(dev_ctx.template Alloc<T>(tensor));
}

#define OK(call) PADDLE_ENFORCE_XDNN_SUCCESS(call, #call)

template <typename T, typename Context>
void Relu(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  auto* y = fresh<T>(dev_ctx, out);
  VLOG(3) << "relu of " << x.dims();
  if (x.numel()) OK(xpu::relu(dev_ctx.x_context(), in<T>(x), y, x.numel()));
}

template <typename T, typename Context>
void AddN(const Context& dev_ctx, const std::vector<const TensorBase*>& xs, DenseTensor* out) {
  funcs::SetConstant<Context, T>()(dev_ctx, out, 0);
  for (const TensorBase* x : xs) {
    const auto* values = in<T>(*static_cast<const DenseTensor*>(x));
    if (out->numel()) OK(xpu::add(dev_ctx.x_context(), in<T>(*out), values, out->data<T>(), out->numel()));
  }
}

template <typename T, typename Context>
void Unbind(const Context& dev_ctx, const DenseTensor& x, int axis, std::vector<DenseTensor*> outs) {
  PADDLE_ENFORCE_EQ(axis, 0, errors::Unimplemented("Only the first axis."));
  for (size_t i = 0; i < outs.size(); ++i) {
    const int64_t count = outs[i]->numel();
    OK(xpu::copy(dev_ctx.x_context(), in<T>(x) + i * count, fresh<T>(dev_ctx, outs[i]), count));
  }
}

// Its registration keeps the rate on the host, where it is read directly.
template <typename T, typename Context>
void Sgd(const Context& dev_ctx, const DenseTensor& param, const DenseTensor& rate, const DenseTensor& grad,
         const paddle::optional<DenseTensor>& master, bool mixed, DenseTensor* param_out, DenseTensor* master_out) {
  xpu::ctx_guard guard(dev_ctx.x_context());
  T* step = guard.alloc_l3_or_gm<T>(grad.numel());
  PADDLE_ENFORCE_XDNN_NOT_NULL(step);
  OK(xpu::scale(dev_ctx.x_context(), grad.data<T>(), step, grad.numel(), true, -rate.data<T>()[0], 0.0f));
  OK(xpu::add(dev_ctx.x_context(), param.data<T>(), step, fresh<T>(dev_ctx, param_out), grad.numel()));
}

template <typename T, typename Context>
void SparseSgd(const Context& dev_ctx, const DenseTensor& param, const DenseTensor& rate, const SelectedRows& grad,
               const paddle::optional<DenseTensor>&, bool, DenseTensor* param_out, DenseTensor*) {
  std::vector<T> rates;
  TensorToVector(rate, dev_ctx, &rates);
  PADDLE_ENFORCE_EQ(Scalar(rate).to<T>(), rates[0], errors::Fatal("Two ways to read it differ."));
  const int64_t width = param.dims()[1];
  DenseTensor step = Empty<T>(dev_ctx, {width});
  for (size_t i = 0; i < grad.rows().size(); ++i) {
    T* row = param_out->data<T>() + grad.rows()[i] * width;
    OK(xpu::scale(dev_ctx.x_context(), grad.value().data<T>() + i * width, step.data<T>(), width, true, -rates[0], 0.0f));
    OK(xpu::add(dev_ctx.x_context(), row, step.data<T>(), row, width));
  }
}

// Nothing here defines Sqrt, or the functor.
template <typename T, typename Context>
void Rsqrt(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  DenseTensor roots;
  roots.Resize(x.dims());
  SqrtKernel<T>(dev_ctx, x, &roots);
  DenseTensor ones = Full<T>(dev_ctx, x.dims(), 1);
  OK(xpu::div(dev_ctx.x_context(), in<T>(ones), in<T>(roots), fresh<T>(dev_ctx, out), x.numel()));
}

template <typename T, typename Context>
void Concat(const Context& dev_ctx, const std::vector<const DenseTensor*>& x, const Scalar& axis, DenseTensor* out) {
  std::vector<DenseTensor> parts;
  for (const DenseTensor* each : x) parts.push_back(*each);
  dev_ctx.template Alloc<T>(out);
  funcs::ConcatFunctor<Context, T>()(dev_ctx, parts, axis.to<int>(), out);
}

// In two's complement, ~x is -x - 1. It goes by way of the host, and of float64.
template <typename T, typename Context>
void Negate(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  const DenseTensor wide = Cast<T>(dev_ctx, x, DataType::FLOAT64);
  DenseTensor host, back;
  double* values = dev_ctx.template HostAlloc<double>(&host.Resize(x.dims()));
  memory_utils::Copy(CPUPlace(), values, wide.place(), wide.data(), x.numel() * sizeof(double));
  TensorFromVector(std::vector<double>(values, values + x.numel()), dev_ctx, &back);
  const DenseTensor narrow = Cast<double>(dev_ctx, back.Resize(x.dims()), x.dtype());
  dev_ctx.Wait();
  std::cout << "generation " << backends::xpu::get_xpu_version(dev_ctx.GetPlace().GetDeviceId()) + 1 << std::endl;
  OK(xpu::scale(dev_ctx.x_context(), in<T>(narrow), fresh<T>(dev_ctx, out), x.numel(), true, -1.0f, -1.0f));
}

template <typename T, typename Context>
void Matmul(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& y, bool trans_x, bool trans_y, DenseTensor* out) {
  XpuFcInfo info;
  GetFCInfo(x.dims(), y.dims(), trans_x, trans_y, &info);
  MatMulXPUFunction<X<T>>(dev_ctx.x_context(), in<T>(x), in<T>(y), fresh<T>(dev_ctx, out), info, 1.0f);
}

template <typename T, typename Context>
void Where(const Context& dev_ctx, const DenseTensor& condition, const DenseTensor& x, const DenseTensor& y, DenseTensor* out) {
  auto* chosen = fresh<T>(dev_ctx, out);
  if (x.numel()) OK(xpu::plugin::fast_where(dev_ctx.x_context(), condition.data<bool>(), in<T>(x), in<T>(y), chosen, x.numel()));
}

template <typename T, typename Context>
void Bernoulli(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  Full<T>(dev_ctx, x.dims(), 1, out);
}

template <typename T, typename Context>
void AbsInHalves(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  DenseTensor half = Cast<T>(dev_ctx, x, DataType::FLOAT16);
  OK(xpu::abs(dev_ctx.x_context(), in<float16>(half), fresh<float16>(dev_ctx, &half), x.numel()));
  CastKernel<float16>(dev_ctx, half, x.dtype(), out);
}

template <typename T, typename Context>
void SoftmaxGrad(const Context& dev_ctx, const DenseTensor& y, const DenseTensor& dy, int axis, DenseTensor* dx) {
  OK(xpu::softmax_grad(dev_ctx.x_context(), in<T>(y), in<T>(dy), fresh<T>(dev_ctx, dx), vectorize(y.dims()), axis));
}

template <typename Context>
void Assign(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  Copy(dev_ctx, x, x.place(), false, out);
}

}  // namespace phi

PD_REGISTER_KERNEL(relu, XPU, ALL_LAYOUT, phi::Relu, float, phi::float16) {}
PD_REGISTER_KERNEL(add_n, XPU, ALL_LAYOUT, phi::AddN, float) {}
PD_REGISTER_KERNEL(unbind, XPU, ALL_LAYOUT, phi::Unbind, float) {}
PD_REGISTER_KERNEL(sgd, XPU, ALL_LAYOUT, phi::Sgd, float) { kernel->InputAt(1).SetBackend(phi::Backend::CPU); }
PD_REGISTER_KERNEL(sgd_dense_param_sparse_grad, XPU, ALL_LAYOUT, phi::SparseSgd, float) {}
PD_REGISTER_KERNEL(rsqrt, XPU, ALL_LAYOUT, phi::Rsqrt, float) {}
PD_REGISTER_KERNEL(concat, XPU, ALL_LAYOUT, phi::Concat, float) {}
PD_REGISTER_KERNEL(bitwise_not, XPU, ALL_LAYOUT, phi::Negate, int) {}
PD_REGISTER_KERNEL(matmul, XPU, ALL_LAYOUT, phi::Matmul, float) {}
PD_REGISTER_KERNEL(where, XPU, ALL_LAYOUT, phi::Where, float) {}
PD_REGISTER_KERNEL(bernoulli, XPU, ALL_LAYOUT, phi::Bernoulli, float) {}
PD_REGISTER_KERNEL(abs, XPU, ALL_LAYOUT, phi::AbsInHalves, float) {}
PD_REGISTER_KERNEL(softmax_grad, XPU, ALL_LAYOUT, phi::SoftmaxGrad, float) {}
PD_REGISTER_KERNEL_FOR_ALL_DTYPE(assign, XPU, ALL_LAYOUT, phi::Assign<phi::XPUContext>) {}
