// Paddle's own header, after which PD_KERNEL runs a custom operator's function on the card.
#pragma once

#include_next "paddle/phi/api/ext/op_meta_info.h"

namespace xpusim::bridge {

void serve_custom(paddle::KernelFunc stand_in, paddle::CustomOpKernelContext* context);
paddle::KernelFunc remember_custom(paddle::KernelFunc stand_in, paddle::KernelFunc function, const char* file, int line);

namespace {

template <int kNumber>
void custom_stand_in(paddle::CustomOpKernelContext* context) {
  serve_custom(custom_stand_in<kNumber>, context);
}

}  // namespace
}  // namespace xpusim::bridge

#undef PD_KERNEL
#define PD_KERNEL(...)                                                                             \
  ::xpusim::bridge::remember_custom(::xpusim::bridge::custom_stand_in<__COUNTER__>,                \
                                    ::paddle::KernelFuncImpl<decltype(&__VA_ARGS__), &__VA_ARGS__>::Compute, \
                                    __FILE__, __LINE__)
