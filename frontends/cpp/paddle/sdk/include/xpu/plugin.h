// Paddle's plug-in kernels are written for the card's own compiler. Each of these calls XDNN's
// primitive of the same meaning instead, and is checked and costed as that.
#pragma once

#include "xpu/xdnn.h"

namespace baidu::xpu::api::plugin {

template <typename T>
int fast_where(Context* ctx, const bool* condition, const T* x, const T* y, T* out, int64_t length) {
  return select(ctx, condition, x, y, out, Ints{length}, Ints{length});
}

template <typename T, typename TID>
int fast_gather_nd(Context* ctx, const T* x, const TID* index, T* y, const IntVector& xshape, const Ints& index_shape) {
  return gather_nd(ctx, x, index, y, xshape, index_shape);
}

template <typename T, typename TID>
int take_along_axis(Context* ctx, const T* x, const TID* index, T* y, const Ints& xshape, const Ints& index_shape, int64_t axis) {
  return gather_element(ctx, x, index, y, xshape, index_shape, axis);
}

template <typename T>
int fast_layer_norm(Context* ctx, const T* x, T* y, int64_t m, int64_t n, float eps, const float* scale, const float* bias) {
  return layer_norm(ctx, x, y, m, n, eps, scale, bias, nullptr, nullptr);
}

template <typename T, typename TID>
int fast_embedding(Context* ctx, const T* x, const TID* index, T* y, int64_t xm, int64_t n, int64_t ym, int64_t padding_idx) {
  return embedding(ctx, x, index, y, xm, n, ym, padding_idx);
}

#define XPUSIM_FAST(primitive)                                                              \
  template <typename T>                                                                     \
  int fast_##primitive(Context* ctx, const T* x, T* y, const Ints& xshape, const Ints& axes) { \
    return primitive(ctx, x, y, xshape, axes);                                              \
  }
XPUSIM_FAST(reduce_sum)
XPUSIM_FAST(reduce_mean)
XPUSIM_FAST(reduce_max)
XPUSIM_FAST(reduce_min)
#undef XPUSIM_FAST

}  // namespace baidu::xpu::api::plugin
