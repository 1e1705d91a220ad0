// The kernels and helpers that most other kernels call, on real primitives. Those that are
// templates are weak symbols, so a loaded file's own definition takes their place.
#include "card.h"
#include "paddle/phi/backends/xpu/enforce_xpu.h"
#include "paddle/phi/common/memory_utils.h"
#include "paddle/phi/core/tensor_utils.h"
#include "paddle/phi/kernels/cast_kernel.h"
#include "paddle/phi/kernels/full_kernel.h"

#define XPUSIM_EACH_TYPE(MACRO)                                                                   \
  MACRO(bool) MACRO(int8_t) MACRO(uint8_t) MACRO(int16_t) MACRO(int32_t) MACRO(int64_t) MACRO(float) \
  MACRO(double) MACRO(phi::float16) MACRO(phi::bfloat16)

namespace xpusim::bridge {
namespace {

// It calls `action` with a value of the type.
template <typename Action>
void with_type(phi::DataType dtype, Action action) {
#define XPUSIM_CASE(T) if (dtype == phi::CppTypeToDataType<T>::Type()) return action(T());
  XPUSIM_EACH_TYPE(XPUSIM_CASE)
  PADDLE_THROW(common::errors::Unimplemented("XDNN has no primitives for %s.", name_of(dtype)));
}

template <typename T>
auto* for_xdnn(const T* pointer) {
  return reinterpret_cast<typename XPUTypeTrait<T>::Type*>(const_cast<T*>(pointer));
}

// Primitives are called by name, so that this file need not be compiled again when one is added.
template <typename T>
void fill(const phi::DeviceContext& context, phi::DenseTensor* out, T value) {
  T* memory = context.Alloc<T>(out);
  if (!is_on_card(context.GetPlace())) return void(std::fill_n(memory, out->numel(), value));
  if (!out->numel()) return;
  PADDLE_ENFORCE_XDNN_SUCCESS(launch("xdnn::constant", card_context().x_context(), for_xdnn(memory), out->numel(), *for_xdnn(&value)), "constant");
}

}  // namespace

void fill_tensor(const phi::DeviceContext& context, phi::DenseTensor* out, phi::DataType dtype, const phi::Scalar& value) {
  with_type(dtype, [&](auto type) { fill(context, out, value.to<decltype(type)>()); });
}

void copy_tensor(const phi::DenseTensor& given, const phi::Place& place, phi::DenseTensor* out) {
  const phi::DenseTensor source = given;  // `out` may be the very same
  if (&given == out && is_on_card(given.place()) == is_on_card(place)) return;
  out->Resize(source.dims());
  out->set_layout(source.layout());
  void* memory = is_on_card(place) ? card_context().Alloc(out, source.dtype()) : card_context().HostAlloc(out, source.dtype());
  if (!source.numel() || memory == source.data()) return;
  phi::memory_utils::Copy(out->place(), memory, source.place(), source.data(), source.numel() * phi::SizeOf(source.dtype()));
}

void cast_tensor(const phi::DenseTensor& given, phi::DataType dtype, phi::DenseTensor* out) {
  if (given.dtype() == dtype) return copy_tensor(given, card_context().GetPlace(), out);
  const phi::DenseTensor source = given;
  if (out->IsSharedBufferWith(source)) out->clear();
  out->Resize(source.dims());
  void* memory = card_context().Alloc(out, dtype);
  if (!source.numel()) return;
  const std::string from = name_of(source.dtype()), to = name_of(dtype);
  const void* input = source.data();
  const xpu::Context* context = card_context().x_context();
  Message m("xdnn::cast");
  m.integer(context->handle), m.natural(number(context->xpu_stream));
  m.pointer(input, from.c_str()), m.pointer(memory, to.c_str()), m.integer(source.numel());
  PADDLE_ENFORCE_XDNN_SUCCESS(static_cast<int>(m.send().status), "cast");
}

}  // namespace xpusim::bridge

// An attribute that is given as a tensor, which may be on the card.
namespace paddle::experimental {

template <>
ScalarBase<phi::DenseTensor>::ScalarBase(const phi::DenseTensor& tensor) : dtype_(tensor.dtype()) {
  PADDLE_ENFORCE_EQ(tensor.numel(), 1, common::errors::InvalidArgument("A Scalar is one element, not %d.", tensor.numel()));
  phi::DenseTensor host;
  xpusim::bridge::copy_tensor(tensor, phi::CPUPlace(), &host);
  GetDataFromTensor(host);
}

template <>
IntArrayBase<phi::DenseTensor>::IntArrayBase(const phi::DenseTensor& tensor) {
  phi::DenseTensor host;
  xpusim::bridge::copy_tensor(tensor, phi::CPUPlace(), &host);
  AssignDataFromTensor(host);
  is_from_tensor_ = true;
}

}  // namespace paddle::experimental

namespace phi {

template <typename T, typename Context>
void FullKernel(const Context& context, const IntArray& shape, const Scalar& value, DataType, DenseTensor* out) {
  out->Resize(common::make_ddim(shape.GetData()));
  xpusim::bridge::fill(context, out, value.to<T>());
}

template <typename T, typename Context>
void FullLikeKernel(const Context& context, const DenseTensor&, const Scalar& value, DataType, DenseTensor* out) {
  xpusim::bridge::fill(context, out, value.to<T>());
}

template <typename T, typename Context>
void EmptyKernel(const Context& context, const IntArray& shape, DataType, DenseTensor* out) {
  context.template Alloc<T>(&out->Resize(common::make_ddim(shape.GetData())));
}

template <typename T, typename Context>
void EmptyLikeKernel(const Context& context, const DenseTensor&, DataType, DenseTensor* out) {
  context.template Alloc<T>(out);
}

template <typename T, typename Context>
void CastKernel(const Context&, const DenseTensor& x, DataType dtype, DenseTensor* out) {
  xpusim::bridge::cast_tensor(x, dtype, out);
}

template <typename Context>
void Copy(const Context&, const DenseTensor& source, Place place, bool, DenseTensor* out) {
  xpusim::bridge::copy_tensor(source, place, out);
}

template <typename T>
void TensorFromArray(const T* values, const size_t& count, const DeviceContext& context, DenseTensor* out) {
  T* memory = context.Alloc<T>(&out->Resize({static_cast<int64_t>(count)}));
  memory_utils::Copy(context.GetPlace(), memory, CPUPlace(), values, count * sizeof(T));
}

// The wheel's versions of these refuse a place that it was not built for.
template <typename T>
void TensorFromVector(const std::vector<T>& values, const DeviceContext& context, DenseTensor* out) {
  const auto plain = std::make_unique<T[]>(values.size());  // a vector of bools has no array
  std::copy(values.begin(), values.end(), plain.get());
  TensorFromArray(plain.get(), values.size(), context, out);
}

template <typename T>
void TensorToVector(const DenseTensor& tensor, const DeviceContext&, std::vector<T>* values) {
  const auto plain = std::make_unique<T[]>(tensor.numel());
  if (tensor.numel()) memory_utils::Copy(CPUPlace(), plain.get(), tensor.place(), tensor.data<T>(), tensor.numel() * sizeof(T));
  values->assign(plain.get(), plain.get() + tensor.numel());
}

template <typename T>
std::vector<T> GetVectorFromTensor(const DenseTensor* tensor) {
  DenseTensor host;
  xpusim::bridge::copy_tensor(*tensor, CPUPlace(), &host);
  std::vector<T> values;
  xpusim::bridge::with_type(host.dtype(), [&](auto type) {
    for (int64_t i = 0; i < host.numel(); ++i) values.push_back(static_cast<T>(host.data<decltype(type)>()[i]));
  });
  return values;
}

template <typename T>
T GetValue(const DenseTensor* tensor) {
  return GetVectorFromTensor<T>(tensor).at(0);
}

namespace funcs {

// Paddle declares these in math_function.h, which needs the primitives' declarations.
template <typename Context, typename T>
struct SetConstant {
  void operator()(const Context& context, DenseTensor* tensor, T value) {
    xpusim::bridge::fill_tensor(context, tensor, tensor->dtype(), value);
  }
};

void set_constant(const DeviceContext& context, DenseTensor* tensor, float value) {
  xpusim::bridge::fill_tensor(context, tensor, tensor->dtype(), value);
}

}  // namespace funcs

#define XPUSIM_INSTANTIATE(T)                                                                              \
  template void FullKernel<T>(const XPUContext&, const IntArray&, const Scalar&, DataType, DenseTensor*);    \
  template void FullLikeKernel<T>(const XPUContext&, const DenseTensor&, const Scalar&, DataType, DenseTensor*); \
  template void EmptyKernel<T>(const XPUContext&, const IntArray&, DataType, DenseTensor*);                 \
  template void EmptyLikeKernel<T>(const XPUContext&, const DenseTensor&, DataType, DenseTensor*);          \
  template void CastKernel<T>(const XPUContext&, const DenseTensor&, DataType, DenseTensor*);               \
  template void TensorFromArray(const T*, const size_t&, const DeviceContext&, DenseTensor*);               \
  template void TensorFromVector(const std::vector<T>&, const DeviceContext&, DenseTensor*);                \
  template void TensorToVector(const DenseTensor&, const DeviceContext&, std::vector<T>*);                  \
  template struct funcs::SetConstant<XPUContext, T>;
XPUSIM_EACH_TYPE(XPUSIM_INSTANTIATE)

template void Copy(const XPUContext&, const DenseTensor&, Place, bool, DenseTensor*);
template void Copy(const DeviceContext&, const DenseTensor&, Place, bool, DenseTensor*);
template std::vector<int32_t> GetVectorFromTensor(const DenseTensor*);
template std::vector<int64_t> GetVectorFromTensor(const DenseTensor*);
template std::vector<float> GetVectorFromTensor(const DenseTensor*);
template int32_t GetValue(const DenseTensor*);
template int64_t GetValue(const DenseTensor*);
template float GetValue(const DenseTensor*);

}  // namespace phi
