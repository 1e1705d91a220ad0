// Some builds put BKCL's folder itself on the include path.
#pragma once

#include "xpu/bkcl.h"
