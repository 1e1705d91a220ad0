// The older XDNN kept its CPU references here. Callers include it beside xpu/api.h.
#pragma once

#include "xpu/api.h"
