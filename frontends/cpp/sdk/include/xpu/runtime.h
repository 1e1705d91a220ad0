// XRE, the XPU's runtime, as xpusim provides it. Each function returns 0 or an XPUERR_ code.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define XPUSIM_DEFAULT(value) = value
extern "C" {
#else
#define XPUSIM_DEFAULT(value)
#endif

typedef void* XPUStream;
typedef void* XPUEvent;

enum {
  XPU_SUCCESS = 0,
  XPUERR_INVALID_DEVICE = 701,
  XPUERR_UNINIT = 702,
  XPUERR_NOMEM = 705,
  XPUERR_NOCPUMEM = 706,
  XPUERR_INVALID_PARAM = 707,
  XPUERR_NOSUPPORT = 712,
  XPUERR_ABNORMAL = 713,
  XPUERR_KEXCEPTION = 714,
  XPUERR_TIMEOUT = 715,
  XPUERR_BUSY = 716,
  XPUERR_USEAFCLOSE = 717,
  XPUERR_UCECC = 718,
  XPUERR_HWEXCEPTION = 802,
  XPUERR_DMATIMEOUT = 808,
  XPUERR_DMAABORT = 809
};

typedef enum {
  XPU_DEVICE_TO_HOST = 0,
  XPU_HOST_TO_DEVICE = 1,
  XPU_DEVICE_TO_DEVICE = 2
} XPUMemcpyKind;

typedef enum { XPU_MEM_MAIN = 0, XPU_MEM_HBM = 0, XPU_MEM_L3 = 1 } XPUMemoryKind;

typedef enum {
  XPUATTR_MODEL = 4,
  XPUATTR_MEM_MAIN_CAPACITY = 5,
  XPUATTR_MEM_L3_CAPACITY = 6,
  XPUATTR_NUM_CLUSTER = 7,
  XPUATTR_NUM_SDNN = 8
} XPUDeviceAttr;

typedef enum { K200 = 0, K100 = 1, R200 = 2, R300 = 3, KL3_BEG = 300 } XPUDeviceType;

int xpu_set_device(int device);
int xpu_current_device(int* device);
int xpu_device_count(int* count);
int xpu_device_get_attr(uint64_t* value, XPUDeviceAttr attribute, int device);
int xpu_get_driver_version(uint32_t* major, uint32_t* minor);
int xpu_get_runtime_version(uint32_t* major, uint32_t* minor);
const char* xpu_strerror(int code);

int xpu_malloc(void** pointer, uint64_t bytes, XPUMemoryKind kind XPUSIM_DEFAULT(XPU_MEM_MAIN));
int xpu_free(void* pointer);
int xpu_memcpy(void* destination, const void* source, uint64_t bytes, XPUMemcpyKind kind);
int xpu_memcpy_peer(int to_device, void* destination, int from_device, const void* source,
                    uint64_t bytes);

int xpu_host_alloc(void** pointer, uint64_t bytes, unsigned flags XPUSIM_DEFAULT(0));
int xpu_host_free(void* pointer);
int xpu_host_register(void* pointer, uint64_t bytes, unsigned flags XPUSIM_DEFAULT(0));
int xpu_host_unregister(void* pointer);

int xpu_wait(XPUStream stream XPUSIM_DEFAULT(NULL));
int xpu_stream_create(XPUStream* stream);
int xpu_stream_destroy(XPUStream stream);
int xpu_stream_wait_event(XPUStream stream, XPUEvent event);
int xpu_event_create(XPUEvent* event);
int xpu_event_record(XPUEvent event, XPUStream stream XPUSIM_DEFAULT(NULL));
int xpu_event_wait(XPUEvent event);
int xpu_event_destroy(XPUEvent event);

#ifdef __cplusplus
}
#endif
