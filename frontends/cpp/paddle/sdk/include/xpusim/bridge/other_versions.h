// Names that kernels written for earlier or later versions of Paddle use, and this one lacks.
#pragma once

#include <map>

#include "paddle/common/layout.h"
#include "paddle/phi/backends/xpu/enforce_xpu.h"
#include "paddle/phi/common/memory_utils.h"
#include "paddle/phi/core/ddim.h"
#include "paddle/phi/core/tensor_utils.h"
#include "paddle/phi/kernels/full_kernel.h"
#include "xpu/plugin.h"

inline std::map<int, std::string> XPUAPIErrorMsg = {{xpu::SUCCESS, "success"},
                                                    {xpu::INVALID_PARAM, "invalid parameter"},
                                                    {xpu::RUNTIME_ERROR, "runtime error"},
                                                    {xpu::NO_ENOUGH_WORKSPACE, "not enough workspace"},
                                                    {xpu::NOT_IMPLEMENT, "not implemented"}};

namespace phi {

using common::DataLayoutToString;
using common::StringToDataLayout;
using paddle::optional;
using XPUTypeFP16 = ::float16;
using XPUTypeBF16 = ::bfloat16;

// A template parameter for the shape, so that a braced list still means an IntArray.
template <typename T, typename Context, typename Shape, typename = std::enable_if_t<std::is_same_v<Shape, DDim>>>
void Full(const Context& dev_ctx, const Shape& shape, const Scalar& value, DenseTensor* out) {
  Full<T, Context>(dev_ctx, IntArray(vectorize<int64_t>(shape)), value, out);
}

template <typename T, typename Context, typename Shape, typename = std::enable_if_t<std::is_same_v<Shape, DDim>>>
DenseTensor Full(const Context& dev_ctx, const Shape& shape, const Scalar& value) {
  return Full<T, Context>(dev_ctx, IntArray(vectorize<int64_t>(shape)), value);
}

}  // namespace phi

namespace paddle::memory {
using phi::memory_utils::Alloc;
using phi::memory_utils::AllocShared;
using phi::memory_utils::Copy;
}  // namespace paddle::memory

namespace paddle::experimental {
using phi::CppTypeToDataType;
using phi::SizeOf;
}  // namespace paddle::experimental

namespace paddle::framework {
using phi::TensorFromVector;
using phi::TensorToVector;
}  // namespace paddle::framework

namespace paddle::platform {
namespace errors = ::common::errors;
using phi::CPUPlace;
using phi::XPUPlace;
}  // namespace paddle::platform
