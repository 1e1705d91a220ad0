// XRE's functions. Each asks the simulator, which checks its arguments.
#include "xpu/runtime.h"

#include <cstdlib>

#include "xpusim/message.h"

using xpusim::ask;
using xpusim::number;

namespace {

thread_local int current_device = 0;

template <typename... Arguments>
int status_of(const char* name, Arguments... arguments) {
  return static_cast<int>(ask(name, current_device, arguments...).status);
}

// The result is 0 where the call fails.
template <typename T, typename... Arguments>
int result_of(T* result, const char* name, Arguments... arguments) {
  if (!result) return XPUERR_INVALID_PARAM;
  const xpusim::Reply reply = ask(name, current_device, arguments...);
  *result = (T)reply.value;
  return static_cast<int>(reply.status);
}

}  // namespace

int xpu_set_device(int device) {
  const int status = status_of("xpu_set_device", device);
  if (status == 0) current_device = device;
  return status;
}

int xpu_current_device(int* device) {
  if (!device) return XPUERR_INVALID_PARAM;
  *device = current_device;
  return 0;
}

int xpu_device_count(int* count) { return result_of(count, "xpu_device_count"); }

int xpu_device_get_attr(uint64_t* value, XPUDeviceAttr attribute, int device) {
  return result_of(value, "xpu_device_get_attr", attribute, device);
}

// xpusim follows no one release of the driver, so these numbers are nominal.
int xpu_get_driver_version(uint32_t* major, uint32_t* minor) {
  if (!major || !minor) return XPUERR_INVALID_PARAM;
  *major = 4, *minor = 0;
  return 0;
}

int xpu_get_runtime_version(uint32_t* major, uint32_t* minor) {
  return xpu_get_driver_version(major, minor);
}

const char* xpu_strerror(int code) {
  switch (std::abs(code)) {
    case XPU_SUCCESS: return "Success";
    case XPUERR_INVALID_DEVICE: return "There is no such device";
    case XPUERR_NOMEM: return "The device is out of memory";
    case XPUERR_NOCPUMEM: return "The host is out of memory";
    case XPUERR_INVALID_PARAM: return "An argument is invalid";
    case XPUERR_NOSUPPORT: return "It is not supported";
    case XPUERR_ABNORMAL: return "The device has faulted";
    case XPUERR_KEXCEPTION: return "A kernel has faulted";
    case XPUERR_TIMEOUT: return "It timed out";
    case XPUERR_USEAFCLOSE: return "It is used after it was destroyed";
    default: return "Unknown error";
  }
}

int xpu_malloc(void** pointer, uint64_t bytes, XPUMemoryKind kind) {
  return result_of(pointer, "xpu_malloc", bytes, kind);
}

int xpu_free(void* pointer) { return status_of("xpu_free", number(pointer)); }

int xpu_memcpy(void* destination, const void* source, uint64_t bytes, XPUMemcpyKind kind) {
  xpusim::Message m("xpu_memcpy");
  m.integer(current_device), m.natural(number(destination)), m.natural(number(source));
  m.natural(bytes), m.integer(kind);
  const void* upload = kind == XPU_HOST_TO_DEVICE ? source : nullptr;
  return static_cast<int>(m.send(upload, kind == XPU_DEVICE_TO_HOST ? destination : nullptr, bytes).status);
}

int xpu_memcpy_peer(int to_device, void* destination, int from_device, const void* source,
                    uint64_t bytes) {
  return status_of("xpu_memcpy_peer", to_device, number(destination), from_device, number(source), bytes);
}

int xpu_host_alloc(void** pointer, uint64_t bytes, unsigned flags) {
  if (!pointer) return XPUERR_INVALID_PARAM;
  if (posix_memalign(pointer, 4096, bytes)) {
    *pointer = nullptr;
    return XPUERR_NOCPUMEM;
  }
  return xpu_host_register(*pointer, bytes, flags);
}

int xpu_host_free(void* pointer) {
  const int status = pointer ? xpu_host_unregister(pointer) : 0;
  if (status == 0) std::free(pointer);
  return status;
}

int xpu_host_register(void* pointer, uint64_t bytes, unsigned) {
  return status_of("xpu_host_register", number(pointer), bytes);
}

int xpu_host_unregister(void* pointer) { return status_of("xpu_host_unregister", number(pointer)); }

int xpu_wait(XPUStream stream) { return status_of("xpu_wait", number(stream)); }

int xpu_stream_create(XPUStream* stream) { return result_of(stream, "xpu_stream_create"); }

int xpu_stream_destroy(XPUStream stream) { return status_of("xpu_stream_destroy", number(stream)); }

int xpu_stream_wait_event(XPUStream stream, XPUEvent event) {
  return status_of("xpu_stream_wait_event", number(stream), number(event));
}

int xpu_event_create(XPUEvent* event) { return result_of(event, "xpu_event_create"); }

int xpu_event_record(XPUEvent event, XPUStream stream) {
  return status_of("xpu_event_record", number(event), number(stream));
}

int xpu_event_wait(XPUEvent event) { return status_of("xpu_event_wait", number(event)); }

int xpu_event_destroy(XPUEvent event) { return status_of("xpu_event_destroy", number(event)); }
