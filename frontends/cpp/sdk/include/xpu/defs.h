// Another name that callers include XRE by.
#pragma once

#include "xpu/runtime.h"
