// The older XDNN. Its calls are known only from their callers.
#pragma once

#include "xpu/xdnn.h"

namespace baidu {
namespace xpu {
namespace api {

// Takes this much L3 from the card, for the context's workspace.
int set_workspace_l3_size(Context* ctx, size_t bytes);
// Scratch in L3 if it fits, and else in global memory. It lasts until free_workspace.
void* alloc_workspace(Context* ctx, size_t bytes);
void free_workspace(Context* ctx);
int memcpy_device(Context* ctx, void* destination, const void* source, size_t bytes);

}  // namespace api
}  // namespace xpu
}  // namespace baidu
