// A request to the simulator: one line of JSON, which starts with a name and the call chain.
#pragma once

#include <cstddef>

#include "xpusim/types.h"

namespace xpusim {

struct Reply {
  int64_t status;
  int64_t value;
};

// Nothing else may be asked on its thread while one is being built.
class Message {
 public:
  explicit Message(const char* name);
  void integer(int64_t value);
  void natural(uint64_t value);
  void real(double value);
  void boolean(bool value);
  void text(const char* value);
  void pointer(const void* address, const char* type);
  void integers(const int64_t* values, size_t count);
  void open_list();
  void close_list();
  // A reply whose value is 1 asks for the bytes at `upload`, or is followed by those for `download`.
  Reply send(const void* upload = nullptr, void* download = nullptr, size_t bytes = 0);
};

// Whether an address is among those of device memory, none of which the host can touch.
bool is_on_device(const void* address);
// Report crashes again, after a library has put its own signal handlers in place.
void watch_for_crashes();

template <typename T>
struct Type {};

template <typename T>
struct HostArray {
  const T* values;
  int64_t count;
};

template <typename T>
HostArray<T> host(const T* values, int64_t count) {
  return {values, values ? count : 0};
}

template <typename T>
const char* name_of() {
  typedef TypeName<typename std::remove_cv<T>::type> Name;
  static_assert(Name::get() != nullptr, "XDNN has no primitives for elements of this type");
  return Name::get();
}

// A pointer to elements of any type, or nullptr, from which C++ could deduce no type.
template <typename Void>
struct AnyPointer {
  AnyPointer(std::nullptr_t) : address(nullptr), type("float32") {}
  template <typename T, typename = typename std::enable_if<std::is_convertible<T*, Void*>::value>::type>
  AnyPointer(T* address) : address(address), type(name_of<T>()) {}
  Void* address;
  const char* type;
};

template <typename Void>
void put(Message& m, AnyPointer<Void> pointer) {
  m.pointer(pointer.address, pointer.type);
}

namespace api = ::baidu::xpu::api;

inline void put(Message& m, bool value) { m.boolean(value); }
inline void put(Message& m, double value) { m.real(value); }
inline void put(Message& m, float value) { m.real(value); }
inline void put(Message& m, ::float16 value) { m.real(value); }
inline void put(Message& m, ::bfloat16 value) { m.real(value); }
inline void put(Message& m, const std::string& value) { m.text(value.c_str()); }
inline void put(Message& m, const api::Ints& v) { m.integers(v.values.data(), v.values.size()); }

template <typename T>
typename std::enable_if<std::is_integral<T>::value || std::is_enum<T>::value>::type put(Message& m,
                                                                                      T value) {
  std::is_unsigned<T>::value ? m.natural(value) : m.integer(value);
}

template <typename T>
void put(Message& m, T* address) {
  m.pointer(address, name_of<T>());
}

template <typename T>
void put(Message& m, Type<T>) {
  m.text(name_of<T>());
}

inline void put(Message& m, const api::Activation_t& activation) {
  m.open_list();
  m.integer(activation.type);
  m.real(activation.leaky_alpha);
  m.close_list();
}

template <typename T>
void put(Message& m, HostArray<T> array);

template <typename T>
void put(Message& m, const api::VectorParam<T>& list) {
  m.open_list();
  put(m, host(list.cpu, list.len));
  put(m, list.xpu);
  m.integer(list.len);
  m.close_list();
}

inline void put(Message& m, const api::IntVector& list) {
  list.narrow.len ? put(m, list.narrow) : put(m, list.wide);
}

template <typename T>
void put(Message& m, const std::vector<T>& list) {
  put(m, host(list.data(), list.size()));
}

inline void put(Message& m, const api::IntLists& lists) { put(m, lists.values); }

template <typename T>
void put(Message& m, HostArray<T> array) {
  m.open_list();
  for (int64_t i = 0; i < array.count; ++i) put(m, array.values[i]);
  m.close_list();
}

template <typename... Arguments>
Reply ask(const char* name, const Arguments&... arguments) {
  Message m(name);
  int in_order[] = {0, (put(m, arguments), 0)...};
  (void)in_order;
  return m.send();
}

inline uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

}  // namespace xpusim
