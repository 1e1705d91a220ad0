// XDNN, the XPU's kernel library, as xpusim provides it.
#pragma once

#include "xpu/runtime.h"
#include "xpusim/context.h"
#include "xpusim/primitives.h"  // generated from the table of primitives
