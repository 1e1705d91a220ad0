// Frames of the stack, as places that addr2line can turn into source lines.
#pragma once

#include <execinfo.h>

#include <cstdint>

namespace xpusim {

constexpr int kMaxFrames = 40;

struct Place {
  const char* module;
  uintptr_t offset;
};

// The module is empty where it is unknown, or is this library.
Place place_of(const void* instruction);

}  // namespace xpusim
