// Kernels with one bug each. A comment names the kernel on the line where its finding belongs.
#include "paddle/phi/core/kernel_registry.h"

#define OK(call) PADDLE_ENFORCE_XDNN_SUCCESS(call, #call)

namespace phi {

template <typename T, typename Context>
void Abs(const Context& dev_ctx, const DenseTensor& x, DenseTensor* result) {
  T* y = dev_ctx.template Alloc<T>(result);
  OK(xpu::abs(dev_ctx.x_context(), x.data<T>(), y, x.numel() - 1));  // abs
}

template <typename T, typename Context>
void Exp(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  T* y = dev_ctx.template Alloc<T>(out);
  OK(xpu::exp(dev_ctx.x_context(), x.data<T>(), y + 1, x.numel()));  // exp
}

template <typename T, typename Context>
void Sin(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {  // sin
  T* y = dev_ctx.template Alloc<T>(out);
  if (x.numel()) OK(xpu::cos(dev_ctx.x_context(), x.data<T>(), y, x.numel()));
}

template <typename T, typename Context>
void Sign(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  const T* values = x.data<T>();
  const T first = x.numel() ? values[0] : 0;  // sign
  Full<T>(dev_ctx, x.dims(), first > 0 ? 1 : -1, out);
}

template <typename T, typename Context>
void Square(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {  // square
  T* y = dev_ctx.template Alloc<T>(out);
  T* input = const_cast<T*>(x.data<T>());
  OK(xpu::square(dev_ctx.x_context(), input, input, x.numel()));
  OK(xpu::copy(dev_ctx.x_context(), input, y, x.numel()));
}

template <typename T, typename Context>
void Tanh(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  const T* values;
  {
    DenseTensor kept;
    Copy(dev_ctx, x, x.place(), false, &kept);
    values = kept.data<T>();
  }
  OK(xpu::tanh(dev_ctx.x_context(), values, dev_ctx.template Alloc<T>(out), x.numel()));  // tanh
}

template <typename T, typename Context>
void Floor(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {}  // floor

// It is right wherever its scratch fits.
template <typename T, typename Context>
void Ceil(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  T* y = dev_ctx.template Alloc<T>(out);
  if (!x.numel()) return;
  xpu::ctx_guard guard(dev_ctx.x_context());
  T* scratch = guard.alloc_l3<T>(x.numel());
  OK(xpu::ceil(dev_ctx.x_context(), x.data<T>(), scratch, x.numel()));  // ceil
  OK(xpu::copy(dev_ctx.x_context(), scratch, y, x.numel()));
}

// It is right unless its output has the memory of x.
template <typename T, typename Context>
void Subtract(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& y, DenseTensor* out) {  // subtract
  T* z = dev_ctx.template Alloc<T>(out);
  if (!x.numel()) return;
  OK(xpu::scale(dev_ctx.x_context(), y.data<T>(), z, x.numel(), true, -1.0f, 0.0f));
  OK(xpu::add(dev_ctx.x_context(), x.data<T>(), z, z, x.numel()));
}

template <typename T, typename Context>
void Log(const Context& dev_ctx, const DenseTensor& x, float base, DenseTensor* out) {}

template <typename T, typename Context>
void Erf(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  T* y = dev_ctx.template Alloc<T>(out);
  xpu::transpose(dev_ctx.x_context(), x.data<T>(), y, {3, 4}, {0, 7});  // erf
}

// It is out by one part in 2,000.
template <typename T, typename Context>
void Relu(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {  // relu
  T* y = dev_ctx.template Alloc<T>(out);
  OK(xpu::relu(dev_ctx.x_context(), x.data<T>(), y, x.numel()));
  OK(xpu::scale(dev_ctx.x_context(), y, y, x.numel(), true, 1.0005f, 0.0f));
}

template <typename T, typename Context>
void ElsewhereKernel(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out);

template <typename T, typename Context>
void Cos(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  ElsewhereKernel<T>(dev_ctx, x, out);  // cos
}

template <typename T, typename Context>
void Silu(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {  // silu
  Full<T>(dev_ctx, {2}, 0, out);
  out->Resize(x.dims());
}

template <typename T, typename Context>
void Sigmoid(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {  // sigmoid
  OK(xpu::sigmoid(dev_ctx.x_context(), x.data<T>(), dev_ctx.template Alloc<T>(out), x.numel()));
  const T mark = 77;
  dev_ctx.Wait();
  xpu_memcpy(const_cast<T*>(x.data<T>()), &mark, sizeof(T), XPU_HOST_TO_DEVICE);
}

// It takes the axis before the right one.
template <typename T, typename Context>
void Softmax(const Context& dev_ctx, const DenseTensor& x, int axis, DenseTensor* out) {  // softmax
  T* y = dev_ctx.template Alloc<T>(out);
  OK(xpu::softmax(dev_ctx.x_context(), x.data<T>(), y, common::vectorize<int64_t>(x.dims()), axis - 1));
}

}  // namespace phi

PD_REGISTER_KERNEL(abs, XPU, ALL_LAYOUT, phi::Abs, float) {}
PD_REGISTER_KERNEL(exp, XPU, ALL_LAYOUT, phi::Exp, float) {}
PD_REGISTER_KERNEL(sin, XPU, ALL_LAYOUT, phi::Sin, float) {}
PD_REGISTER_KERNEL(sign, XPU, ALL_LAYOUT, phi::Sign, float) {}
PD_REGISTER_KERNEL(square, XPU, ALL_LAYOUT, phi::Square, float) {}
PD_REGISTER_KERNEL(tanh, XPU, ALL_LAYOUT, phi::Tanh, float) {}
PD_REGISTER_KERNEL(floor, XPU, ALL_LAYOUT, phi::Floor, float) {}
PD_REGISTER_KERNEL(ceil, XPU, ALL_LAYOUT, phi::Ceil, float) {}
PD_REGISTER_KERNEL(subtract, XPU, ALL_LAYOUT, phi::Subtract, float) {}
PD_REGISTER_KERNEL(erf, XPU, ALL_LAYOUT, phi::Erf, float) {}
PD_REGISTER_KERNEL(relu, XPU, ALL_LAYOUT, phi::Relu, float) {}
PD_REGISTER_KERNEL(cos, XPU, ALL_LAYOUT, phi::Cos, float) {}
PD_REGISTER_KERNEL(log, XPU, ALL_LAYOUT, phi::Log, float) {}
PD_REGISTER_KERNEL(sine, XPU, ALL_LAYOUT, phi::Sin, double) {}
PD_REGISTER_KERNEL(silu, XPU, ALL_LAYOUT, phi::Silu, float) {}
PD_REGISTER_KERNEL(sigmoid, XPU, ALL_LAYOUT, phi::Sigmoid, float) {}
PD_REGISTER_KERNEL(softmax, XPU, ALL_LAYOUT, phi::Softmax, float) {}
