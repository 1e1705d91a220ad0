// Another name that callers include XDNN by.
#pragma once

#include "xpu/xdnn.h"
