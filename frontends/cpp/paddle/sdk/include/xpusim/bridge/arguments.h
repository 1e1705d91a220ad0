// Calling a function of any of Paddle's kernel signatures through a Mirror.
#pragma once

#include <sstream>
#include <tuple>
#include <type_traits>

#include "paddle/phi/common/int_array.h"
#include "paddle/phi/common/scalar.h"
#include "paddle/phi/core/selected_rows.h"
#include "paddle/utils/optional.h"
#include "xpusim/bridge/mirror.h"

namespace xpusim::bridge {

template <typename T>
std::string shown(const T& value) {
  std::ostringstream text;
  if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string> || std::is_same_v<T, phi::DataType>) {
    text << std::boolalpha << value;
  }
  return text.str();
}

template <typename T>
std::string shown(const std::vector<T>& values) {
  std::string text;
  for (const T& each : values) text += (text.empty() ? "" : ", ") + shown(each);
  return "[" + text + "]";
}

inline std::string shown(const phi::IntArray& values) { return shown(values.GetData()); }
inline std::string shown(const phi::Scalar& value) { return value.ToRawString(); }

// The copy of a tensor of any kind that can be mirrored. Others are passed as they are.
phi::TensorBase* add_any(Mirror& mirror, const phi::TensorBase* tensor, bool is_output, int index = -1);

template <typename Tensor>
constexpr bool kIsMirrored = std::is_same_v<Tensor, phi::DenseTensor> ||
                             std::is_same_v<Tensor, phi::SelectedRows> ||
                             std::is_same_v<Tensor, phi::TensorBase>;

template <typename Tensor>
using IfTensor = std::enable_if_t<std::is_base_of_v<phi::TensorBase, Tensor>>;

// One argument on its way through a mirror. `get` may be called once the mirror is filled.
template <typename T, typename = void>
struct Argument {
  static constexpr const char* kRole = "attribute";
  Argument(Mirror& mirror, const T& given) : value(given) { mirror.next_parameter(shown(given)); }
  const T& get() const { return value; }
  const T& value;
};

template <typename Tensor, bool kIsOutput>
struct One {
  One(Mirror& mirror, const Tensor* given) {
    mirror.next_parameter();
    copy = static_cast<Tensor*>(add_any(mirror, given, kIsOutput));
  }
  Tensor* copy;
};

template <typename Tensor, bool kIsOutput>
struct Several {
  Several(Mirror& mirror, const std::vector<Tensor*>& given) {
    mirror.next_parameter();
    for (Tensor* each : given) {
      copies.push_back(static_cast<Tensor*>(add_any(mirror, each, kIsOutput, copies.size())));
    }
  }
  std::vector<Tensor*> copies;
};

template <typename Tensor>
struct Argument<Tensor, IfTensor<Tensor>> : One<Tensor, false> {
  static constexpr const char* kRole = kIsMirrored<Tensor> ? "input" : "unsupported";
  Argument(Mirror& mirror, const Tensor& given) : One<Tensor, false>(mirror, &given) {}
  const Tensor& get() const { return *this->copy; }
};

template <typename Tensor>
struct Argument<paddle::optional<Tensor>, IfTensor<Tensor>> : One<Tensor, false> {
  static constexpr const char* kRole = kIsMirrored<Tensor> ? "optional input" : "unsupported";
  Argument(Mirror& mirror, const paddle::optional<Tensor>& given) : One<Tensor, false>(mirror, given.get_ptr()) {}
  paddle::optional<Tensor> get() const {
    return this->copy ? paddle::optional<Tensor>(*this->copy) : paddle::none;
  }
};

template <typename Tensor>
struct Argument<Tensor*, IfTensor<Tensor>> : One<std::remove_const_t<Tensor>, !std::is_const_v<Tensor>> {
  static constexpr const char* kRole = kIsMirrored<Tensor> ? "output" : "unsupported";
  using One<std::remove_const_t<Tensor>, !std::is_const_v<Tensor>>::One;
  Tensor* get() const { return this->copy; }
};

template <typename Tensor>
struct Argument<std::vector<Tensor*>, IfTensor<Tensor>> : Several<Tensor, !std::is_const_v<Tensor>> {
  static constexpr const char* kRole = !kIsMirrored<std::remove_const_t<Tensor>> ? "unsupported"
                                       : std::is_const_v<Tensor>                 ? "input list"
                                                                                 : "output list";
  using Several<Tensor, !std::is_const_v<Tensor>>::Several;
  const std::vector<Tensor*>& get() const { return this->copies; }
};

template <>
struct Argument<paddle::optional<std::vector<const phi::DenseTensor*>>> : Several<const phi::DenseTensor, false> {
  using List = std::vector<const phi::DenseTensor*>;
  static constexpr const char* kRole = "optional input list";
  Argument(Mirror& mirror, const paddle::optional<List>& given)
      : Several(mirror, given ? *given : List()), is_given(given) {}
  paddle::optional<List> get() const { return is_given ? paddle::optional<List>(copies) : paddle::none; }
  bool is_given;
};

// Paddle's functors, though not its kernels, take lists in these two forms.
template <>
struct Argument<std::vector<phi::DenseTensor>> {
  Argument(Mirror& mirror, const std::vector<phi::DenseTensor>& given) {
    mirror.next_parameter();
    for (const auto& each : given) copies.push_back(mirror.add(&each, false, copies.size()));
  }
  std::vector<phi::DenseTensor> get() const {
    std::vector<phi::DenseTensor> values;
    for (const auto* each : copies) values.push_back(*each);
    return values;
  }
  std::vector<const phi::DenseTensor*> copies;
};

template <>
struct Argument<std::vector<phi::DenseTensor*>*> : Several<phi::DenseTensor, true> {
  Argument(Mirror& mirror, std::vector<phi::DenseTensor*>* given) : Several(mirror, *given) {}
  std::vector<phi::DenseTensor*>* get() { return &copies; }
};

// It calls a function with the arguments that it holds. Given null, it only lists them.
using Invoke = std::function<void(void* function, Mirror& mirror)>;

// `Self` is a functor's `this`, or nothing. Every kind of context has its base's address.
template <typename... Parameters>
struct Signature {
  template <typename... Self>
  static Invoke holding(Parameters&... given, Self... self) {
    return [&given..., self...](void* function, Mirror& mirror) {
      std::tuple<Argument<std::decay_t<Parameters>>...> arguments{{mirror, given}...};
      if (!function) return;
      mirror.fill();
      auto* typed = reinterpret_cast<void (*)(Self..., const phi::DeviceContext&, Parameters...)>(function);
      std::apply([&](auto&... each) { typed(self..., mirror.context(), each.get()...); }, arguments);
    };
  }

  static std::vector<const char*> roles() { return {Argument<std::decay_t<Parameters>>::kRole...}; }
};

// Run a CPU kernel in place of an XPU one that nothing defines.
void run_on_host(const char* name, void* function, const Invoke& invoke);
// End the run, at a call of an XPU kernel for which the CPU has none either.
void stop_for_want_of(const char* name);

}  // namespace xpusim::bridge
