// XDNN's contexts, and their guards of scratch memory.
#pragma once

#include "xpu/runtime.h"
#include "xpusim/message.h"

namespace baidu {
namespace xpu {
namespace api {

enum DeviceType { kCPU = 0, kXPU1 = 1, kXPU2 = 2, kXPU3 = 3 };

class Device {
 public:
  Device(DeviceType type = kCPU, int id = 0) : type_(type), id_(id) {}
  DeviceType type() const { return type_; }
  int id() const { return id_; }

 private:
  DeviceType type_;
  int id_;
};

struct Context;
class ctx_guard;

// The memory that a program lends to a context, for its guards' scratch.
class Workspace {
 public:
  Workspace(Context* owner, const char* level) : owner_(owner), level_(level) {}
  int set(void* pointer, size_t bytes);
  void* get_ptr() const { return pointer_; }
  size_t get_size() const { return bytes_; }

 private:
  Context* owner_;
  const char* level_;
  void* pointer_ = nullptr;
  size_t bytes_ = 0;
};

struct Context {
  // Any XPU type gives a context on the thread's current device, whatever its generation.
  explicit Context(Device device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Device& dev() const { return device_; }
  int max_ptr_size() const { return max_floats_; }
  int ncluster() const { return clusters_; }
  int nsdnn() const { return sdnns_; }
  int set_ncluster(int count);
  int set_nsdnn(int count);
  int set_option(const std::string& name, const std::string&) {
    return static_cast<int>(::xpusim::ask("set_option", handle, name).status);
  }
  void set_debug_level(uint64_t level) { debug_level = level; }
  int set_stream(XPUStream stream) {
    xpu_stream = stream;
    return SUCCESS;
  }
  XPUStream get_stream() const { return xpu_stream; }

  XPUStream xpu_stream = nullptr;
  Workspace _l3_mgr{this, "l3"};
  Workspace _gm_mgr{this, "gm"};
  uint64_t debug_level = 0;

  // Those of xpu/api.h.
  void* workspace_l3_ptr = nullptr;
  size_t workspace_l3_size = 0;
  size_t used_l3_size = 0;
  ctx_guard* workspace = nullptr;

  // The simulator's number for it.
  int64_t handle = 0;

 private:
  Device device_;
  int max_floats_ = 0, clusters_ = 0, sdnns_ = 0;
};

Context* create_context();
void destroy_context(Context* ctx);

// Copies that come after the work on the context's stream.
int do_host2device(Context* ctx, const void* source, void* destination, size_t bytes);
int do_device2host(Context* ctx, const void* source, void* destination, size_t bytes);

class ctx_guard {
 public:
  explicit ctx_guard(Context* ctx);
  ctx_guard(const ctx_guard&) = delete;
  ctx_guard& operator=(const ctx_guard&) = delete;
  ~ctx_guard();

  template <typename T>
  T* alloc(int64_t count) {
    return static_cast<T*>(take("alloc", count, sizeof(T)));
  }
  template <typename T>
  T* alloc_l3(int64_t count) {
    return static_cast<T*>(take("alloc_l3", count, sizeof(T)));
  }
  template <typename T>
  T* alloc_l3_or_gm(int64_t count) {
    return static_cast<T*>(take("alloc_l3_or_gm", count, sizeof(T)));
  }

 private:
  void* take(const char* how, int64_t count, size_t itemsize);
  int64_t handle_;
};

}  // namespace api
}  // namespace xpu
}  // namespace baidu

namespace xpusim {

// Programs assign `xpu_stream` directly, so it is read at each call.
template <typename... Arguments>
int launch(const char* name, const api::Context* ctx, const Arguments&... arguments) {
  const int64_t handle = ctx ? ctx->handle : 0;
  return static_cast<int>(ask(name, handle, number(ctx ? ctx->xpu_stream : nullptr), arguments...).status);
}

template <typename T>
void collect(int64_t handle, std::vector<T>& result) {
  std::vector<double> values(ask("result_length", handle).value);
  Message m("result");
  m.integer(handle);
  m.send(nullptr, values.data(), values.size() * sizeof(double));
  result.assign(values.begin(), values.end());
}

template <typename T>
void collect(int64_t handle, T& result) {
  std::vector<T> one;
  collect(handle, one);
  result = one.at(0);
}

// Fetch what a primitive that succeeded has for the host.
template <typename... Results>
int with_results(int status, const api::Context* ctx, Results&... results) {
  if (status) return status;
  int in_order[] = {(collect(ctx->handle, results), 0)...};
  (void)in_order;
  return 0;
}

}  // namespace xpusim
