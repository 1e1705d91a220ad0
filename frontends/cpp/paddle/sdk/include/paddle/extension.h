// What a custom operator includes. Paddle's own also brings Python's bindings and compiler passes.
#pragma once

#include "paddle/common/ddim.h"
#include "paddle/common/exception.h"
#include "paddle/common/layout.h"
#include "paddle/phi/api/all.h"
