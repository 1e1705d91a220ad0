// What PD_REGISTER_KERNEL makes: a kernel with a CPU kernel's signature, which runs the XPU one.
#pragma once

#include "paddle/phi/core/kernel_factory.h"
#include "paddle/phi/core/kernel_utils.h"
#include "xpusim/bridge/arguments.h"

namespace xpusim::bridge {

struct Registration;

void serve(Registration& registration, const Invoke& invoke);

struct Entry {
  const char* function_name;
  void* function;
  std::vector<const char*> roles;
  // The stand-in's two entry points, and where it looks for its registration.
  phi::KernelFn through_context;
  void* typed;
  phi::KernelArgsParseFn parse;
  Registration** registration;
};

// One function may be registered several times, in several files; each has a stand-in of its own.
namespace {

template <auto kFunction, int kNumber>
struct StandIn;

template <typename Context, typename... Parameters, void (*kFunction)(const Context&, Parameters...), int kNumber>
struct StandIn<kFunction, kNumber> {
  static inline Registration* registration = nullptr;

  static void run(const phi::CPUContext&, Parameters... given) {
    serve(*registration, Signature<Parameters...>::holding(given...));
  }

  static Entry entry(const char* name) {
    using Points = phi::KernelImpl<decltype(&run), &run>;
    return {name,
            reinterpret_cast<void*>(kFunction),
            Signature<Parameters...>::roles(),
            Points::Compute,
            reinterpret_cast<void*>(&Points::VariadicCompute),
            phi::KernelArgsParseFunctor<decltype(&run)>::Parse,
            &registration};
  }
};

}  // namespace
}  // namespace xpusim::bridge

namespace phi {

// It takes what Paddle's registrar takes. The second form is for kernels of all types.
struct XpusimKernelRegistrar {
  XpusimKernelRegistrar(RegType, const char* name, const char* backend, DataLayout layout, DataType dtype,
                        KernelArgsParseFn, KernelArgsDefFn body, ::xpusim::bridge::Entry entry, void*,
                        const char* file = __builtin_FILE(), int line = __builtin_LINE());
  XpusimKernelRegistrar(RegType type, const char* name, const char* backend, DataLayout layout,
                        KernelArgsParseFn parse, KernelArgsDefFn body, ::xpusim::bridge::Entry entry, void*,
                        const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : XpusimKernelRegistrar(type, name, backend, layout, DataType::UNDEFINED, parse, body, entry, nullptr, file, line) {}
};

}  // namespace phi
