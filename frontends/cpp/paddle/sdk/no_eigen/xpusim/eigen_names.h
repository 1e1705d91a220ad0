// Eigen's names, declared only. Many of Paddle's headers mention them in templates that an XPU
// kernel never instantiates; a kernel that does fails to compile, and is told to install Eigen.
#pragma once

#include <array>
#include <cstddef>

#define EIGEN_DEVICE_FUNC
#define EIGEN_STRONG_INLINE inline
#define EIGEN_ALWAYS_INLINE inline

namespace Eigen {

using Index = std::ptrdiff_t;
using DenseIndex = Index;
enum { ColMajor = 0, RowMajor = 1, Unaligned = 0, Aligned = 16, Dynamic = -1, PropagateNaN = 2 };

struct DefaultDevice;
struct GpuDevice;
template <typename T, std::size_t kSize>
using array = std::array<T, kSize>;
template <typename T, int kRank>
struct DSizes : array<T, kRank> {
  static constexpr int count = kRank;
  template <typename... Given>
  DSizes(Given... sizes) : array<T, kRank>{static_cast<T>(sizes)...} {}
};
template <std::ptrdiff_t... kSizes>
struct Sizes;
template <typename T, int kRank, int kOptions = 0, typename I = Index>
class Tensor;
template <typename T, typename Shape, int kOptions = 0, typename I = Index>
class TensorFixedSize;
template <typename Plain, int kOptions = 0>
class TensorMap;
template <typename T, int kRows, int kColumns, int kOptions = 0>
class Array;
template <typename T, int kRows, int kColumns, int kOptions = 0>
class Matrix;
template <typename Plain>
class Map;
template <typename T>
struct NumTraits;

}  // namespace Eigen
