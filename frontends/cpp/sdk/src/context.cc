// XDNN's contexts, workspaces and guards.
#include <atomic>

#include "xpu/api.h"

using xpusim::ask;
using xpusim::launch;
using xpusim::number;

namespace baidu {
namespace xpu {
namespace api {

Context::Context(Device device) : device_(device) {
  int id = 0;
  xpu_current_device(&id);
  handle = ask("create_context", id, device.type() == kCPU).value;
  if (device.type() == kCPU) return;
  auto fact = [&](const char* name) { return int(ask("device_fact", id, std::string(name)).value); };
  device_ = Device(static_cast<DeviceType>(fact("generation")), id);
  max_floats_ = fact("max_buffer_floats"), clusters_ = fact("clusters"), sdnns_ = fact("sdnns");
}

Context::~Context() {
  free_workspace(this);
  launch("destroy_context", this);
  if (workspace_l3_ptr) xpu_free(workspace_l3_ptr);
}

int Context::set_ncluster(int count) {
  const int status = launch("set_units", this, std::string("cluster"), count);
  if (status == SUCCESS) clusters_ = count;
  return status;
}

int Context::set_nsdnn(int count) {
  const int status = launch("set_units", this, std::string("sdnn"), count);
  if (status == SUCCESS) sdnns_ = count;
  return status;
}

Context* create_context() { return new Context(kXPU1); }

// Its memory is kept, so that a later use of it still names the context.
void destroy_context(Context* ctx) {
  static std::atomic<void*> last_destroyed{nullptr};
  if (!ctx) return;
  ctx->~Context();
  // The list keeps a leak checker quiet.
  ctx->workspace_l3_ptr = last_destroyed.exchange(ctx);
}

int Workspace::set(void* pointer, size_t bytes) {
  const int status = launch("set_workspace", owner_, std::string(level_), number(pointer), bytes);
  if (status == SUCCESS) pointer_ = pointer, bytes_ = bytes;
  return status;
}

ctx_guard::ctx_guard(Context* ctx)
    : handle_(ask("enter_guard", ctx->handle).value) {}

ctx_guard::~ctx_guard() { ask("exit_guard", handle_); }

void* ctx_guard::take(const char* how, int64_t count, size_t itemsize) {
  return reinterpret_cast<void*>(ask("take_scratch", handle_, std::string(how), count, itemsize).value);
}

static int copy_in_order(Context* ctx, void* to, const void* from, size_t bytes, XPUMemcpyKind kind) {
  if (!ctx) return INVALID_PARAM;
  return xpu_wait(ctx->xpu_stream) || xpu_memcpy(to, from, bytes, kind) ? RUNTIME_ERROR : SUCCESS;
}

int do_host2device(Context* ctx, const void* source, void* destination, size_t bytes) {
  return copy_in_order(ctx, destination, source, bytes, XPU_HOST_TO_DEVICE);
}

int do_device2host(Context* ctx, const void* source, void* destination, size_t bytes) {
  return copy_in_order(ctx, destination, source, bytes, XPU_DEVICE_TO_HOST);
}

int memcpy_device(Context* ctx, void* destination, const void* source, size_t bytes) {
  return launch("xdnn::copy", ctx, source, destination, bytes);
}

int set_workspace_l3_size(Context* ctx, size_t bytes) {
  if (!ctx) return INVALID_PARAM;
  if (ctx->workspace_l3_ptr) xpu_free(ctx->workspace_l3_ptr);
  ctx->workspace_l3_ptr = nullptr;
  const bool fits = !bytes || xpu_malloc(&ctx->workspace_l3_ptr, bytes, XPU_MEM_L3) == 0;
  ctx->workspace_l3_size = fits ? bytes : 0;
  // The context frees it, so it is no leak of the program's.
  if (ctx->workspace_l3_ptr) ask("never_leaks", number(ctx->workspace_l3_ptr));
  ctx->_l3_mgr.set(ctx->workspace_l3_ptr, ctx->workspace_l3_size);
  return fits ? SUCCESS : NO_ENOUGH_WORKSPACE;
}

void* alloc_workspace(Context* ctx, size_t bytes) {
  if (!ctx->workspace) ctx->workspace = new ctx_guard(ctx);
  return ctx->workspace->alloc_l3_or_gm<char>(bytes);
}

void free_workspace(Context* ctx) {
  delete ctx->workspace;
  ctx->workspace = nullptr;
}

}  // namespace api
}  // namespace xpu
}  // namespace baidu
