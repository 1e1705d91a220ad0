// What Paddle's XPU backend declares, and its CPU wheel does not define.
#include "card.h"
#include "paddle/phi/backends/xpu/enforce_xpu.h"
#include "paddle/phi/core/utils/type_registry.h"

namespace phi {

template <>
const TypeInfo<DeviceContext> TypeInfoTraits<DeviceContext, XPUContext>::kType =
    RegisterStaticType<DeviceContext>(XPUContext::name());

template <>
TypeInfoTraits<DeviceContext, XPUContext>::TypeInfoTraits() {
  static_cast<XPUContext*>(this)->type_info_ = kType;
}

template <>
bool TypeInfoTraits<DeviceContext, XPUContext>::classof(const DeviceContext* context) {
  return context->type_info() == kType;
}

XPUStreamHandle::XPUStreamHandle() : stream(nullptr), stream_id(0) {}

struct XPUContext::Impl {
  Place place = XPUPlace(0);
  std::unique_ptr<xpu::Context> context;
};

XPUContext::XPUContext() : current_stream_idx(0) { impls_.push_back(std::make_unique<Impl>()); }
XPUContext::~XPUContext() = default;

const Place& XPUContext::GetPlace() const { return impls_[0]->place; }

xpu::Context* XPUContext::x_context(int i) const {
  PADDLE_ENFORCE_EQ(i, 0, common::errors::Unimplemented("xpusim gives a kernel one stream, not stream %d.", i));
  if (!impls_[0]->context) impls_[0]->context.reset(xpu::create_context());
  return impls_[0]->context.get();
}

void XPUContext::SetXContext(xpu::Context* context, int) { impls_[0]->context.reset(context); }
XPUStream XPUContext::stream(int i) const { return x_context(i)->xpu_stream; }
int64_t XPUContext::GetStreamNum() const { return 1; }
void XPUContext::Wait() const { PADDLE_ENFORCE_XPU_SUCCESS(xpu_wait(stream())); }

backends::xpu::XPUVersion XPUContext::xpu_version() const {
  return static_cast<backends::xpu::XPUVersion>(x_context()->dev().type() - xpu::kXPU1);
}

XPUContext* get_xpu_context(int) { return &xpusim::bridge::card_context(); }

namespace backends::xpu {

std::string get_xpu_error_msg(int code) { return "XPU Error <" + std::to_string(code) + ">, " + xpu_strerror(code); }

std::string get_xdnn_error_msg(int code, std::string call) {
  const char* names[] = {"SUCCESS", "INVALID_PARAM", "RUNTIME_ERROR", "NO_ENOUGH_WORKSPACE", "NOT_IMPLEMENT"};
  return call + " XDNN Error <" + std::to_string(code) + ">, XDNN_" + (code >= 0 && code < 5 ? names[code] : "UNKNOWN");
}

XPUVersion get_xpu_version(int) { return get_xpu_context()->xpu_version(); }
int get_xpu_max_ptr_size(int) { return get_xpu_context()->x_context()->max_ptr_size(); }
void SetXPUDeviceId(int id) { PADDLE_ENFORCE_XPU_SUCCESS(xpu_set_device(id)); }

int GetXPUCurrentDeviceId() {
  int id = 0;
  xpu_current_device(&id);
  return id;
}

int GetXPUDeviceCount() {
  int count = 0;
  xpu_device_count(&count);
  return count;
}

}  // namespace backends::xpu
}  // namespace phi
