// The types of elements and of arguments that XDNN's primitives take.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

// Arithmetic on these goes through float.
struct float16 {
  uint16_t val;
  float16() = default;
  float16(float value);
  operator float() const;
};

struct bfloat16 {
  uint16_t val;
  bfloat16() = default;
  bfloat16(float value);
  operator float() const;
};

#define XPUSIM_UPDATE(Half, op) \
  inline Half& operator op##=(Half& x, float y) { return x = static_cast<float>(x) op y; }
XPUSIM_UPDATE(float16, +) XPUSIM_UPDATE(float16, -) XPUSIM_UPDATE(float16, *) XPUSIM_UPDATE(float16, /)
XPUSIM_UPDATE(bfloat16, +) XPUSIM_UPDATE(bfloat16, -) XPUSIM_UPDATE(bfloat16, *) XPUSIM_UPDATE(bfloat16, /)
#undef XPUSIM_UPDATE

// These only name a way of multiplying, as a template argument.
struct tfloat32 {};
struct int_with_ll_t {};

namespace baidu {
namespace xpu {
namespace api {

enum Error_t {
  SUCCESS = 0,
  INVALID_PARAM = 1,
  RUNTIME_ERROR = 2,
  NO_ENOUGH_WORKSPACE = 3,
  NOT_IMPLEMENT = 4
};

struct Activation_t {
  enum act_enum {
#include "xpusim/activations.inc"  // generated
  };
  act_enum type;
  union {
    float leaky_alpha;
    float hard_sigmoid_slope;
    float elu_alpha;
  };
  Activation_t(act_enum type = LINEAR) : type(type), leaky_alpha(type == ELU ? 1.0f : 0.0f) {}
  Activation_t(act_enum type, float parameter) : type(type), leaky_alpha(parameter) {}
};

template <typename T>
constexpr bool is_int8() {
  return std::is_same<T, int8_t>::value;
}

// A list on the host, with a copy on the device where `xpu` is not null.
template <typename T>
struct VectorParam {
  const T* cpu;
  int64_t len;
  T* xpu;
};

// A VectorParam of either width.
struct IntVector {
  IntVector(const VectorParam<int>& given) : narrow(given) {}
  IntVector(const VectorParam<int64_t>& given = {}) : wide(given) {}
  IntVector(const int* cpu, int64_t len, int* xpu = nullptr) : narrow{cpu, len, xpu} {}
  IntVector(const int64_t* cpu, int64_t len, int64_t* xpu = nullptr) : wide{cpu, len, xpu} {}
  VectorParam<int> narrow{};
  VectorParam<int64_t> wide{};
};

// A shape or a list of axes. Older headers take vector<int>, and newer ones vector<int64_t>.
struct Ints {
  Ints() {}
  Ints(std::initializer_list<int64_t> given) : values(given) {}
  template <typename T, typename = typename std::enable_if<std::is_integral<T>::value>::type>
  Ints(const std::vector<T>& given) : values(given.begin(), given.end()) {}
  std::vector<int64_t> values;
};

struct IntLists {
  IntLists() {}
  IntLists(std::initializer_list<Ints> given) : values(given) {}
  template <typename T>
  IntLists(const std::vector<std::vector<T>>& given) : values(given.begin(), given.end()) {}
  std::vector<Ints> values;
};

}  // namespace api
}  // namespace xpu
}  // namespace baidu

namespace xpusim {

// The simulator's name for a type. It is null for one that no primitive can take.
template <typename T>
struct TypeName {
  static constexpr const char* get() {
    return !std::is_integral<T>::value ? nullptr
           : sizeof(T) == 1            ? (std::is_same<T, uint8_t>::value ? "uint8" : "int8")
           : sizeof(T) == 2            ? (std::is_signed<T>::value ? "int16" : "uint16")
           : sizeof(T) == 4            ? (std::is_signed<T>::value ? "int32" : "uint32")
                                       : (std::is_signed<T>::value ? "int64" : "uint64");
  }
};

#define XPUSIM_NAME_TYPE(type, name)                     \
  template <>                                            \
  struct TypeName<type> {                                \
    static constexpr const char* get() { return name; }  \
  }
XPUSIM_NAME_TYPE(void, "uint8");
XPUSIM_NAME_TYPE(bool, "bool");
XPUSIM_NAME_TYPE(float, "float32");
XPUSIM_NAME_TYPE(double, "float64");
XPUSIM_NAME_TYPE(::float16, "float16");
XPUSIM_NAME_TYPE(::bfloat16, "bfloat16");
XPUSIM_NAME_TYPE(::tfloat32, "tfloat32");
XPUSIM_NAME_TYPE(::int_with_ll_t, "int_with_ll");

// T, where it must not be deduced: `constant(ctx, floats, n, 0)` is a constant of floats.
template <typename T>
using Same = typename std::common_type<T>::type;

}  // namespace xpusim
