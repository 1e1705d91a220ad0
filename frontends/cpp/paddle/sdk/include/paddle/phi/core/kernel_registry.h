// Paddle's own header, after which a registration gives its kernel to xpusim instead.
#pragma once

#include_next "paddle/phi/core/kernel_registry.h"

#include "xpusim/bridge/other_versions.h"
#include "xpusim/bridge/registration.h"

#undef PHI_KERNEL
#undef PHI_VARIADIC_KERNEL
#define PHI_KERNEL(...) ::xpusim::bridge::StandIn<&__VA_ARGS__, __COUNTER__>::entry(#__VA_ARGS__)
#define PHI_VARIADIC_KERNEL(...) nullptr
#define KernelRegistrar XpusimKernelRegistrar
