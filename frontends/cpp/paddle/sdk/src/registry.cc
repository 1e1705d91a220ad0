#include "registry.h"

#include <algorithm>

namespace xpusim::bridge {
namespace {

// The registration's body sees the XPU's key, and then the kernel is made one of the CPU's.
void run_body(Registration& each) {
  const phi::KernelKey key(phi::Backend::XPU, each.layout, each.dtype);
  each.stand_in = phi::Kernel(each.entry.through_context, each.entry.typed);
  each.entry.parse(key, each.stand_in.mutable_args_def());
  each.body(key, &each.stand_in);
  size_t inputs = 0, outputs = 0;
  for (size_t i = 0; i < each.entry.roles.size(); ++i) {
    const char* role = each.entry.roles[i];
    if (!is_input(role) && !is_output(role)) continue;
    phi::TensorArgDef& argument = is_input(role) ? each.stand_in.InputAt(inputs++) : each.stand_in.OutputAt(outputs++);
    if (argument.backend == phi::Backend::CPU) each.on_host.push_back(i);
    if (argument.backend != phi::Backend::ALL_BACKEND) argument.SetBackend(phi::Backend::CPU);
  }
}

// Paddle calls a typed entry point with its own kernel's arguments, whatever this one takes.
bool takes_the_same(const phi::KernelArgsDef& a, const phi::KernelArgsDef& b) {
  auto same = [](const auto& first, const auto& second) {
    return std::equal(first.begin(), first.end(), second.begin(), second.end(),
                      [](const auto& x, const auto& y) { return x.type_index == y.type_index; });
  };
  return same(a.input_defs(), b.input_defs()) && same(a.output_defs(), b.output_defs()) &&
         same(a.attribute_defs(), b.attribute_defs());
}

bool is_plain_cpu(const phi::KernelKey& key) {
  return key.backend() == phi::Backend::CPU && key.layout() != phi::DataLayout::STRIDED;
}

void announce(Registration& each, const phi::KernelKeyMap& own) {
  run_body(each);
  bool matches = true, has_view = false;
  for (const auto& [key, kernel] : own) {
    has_view |= key.layout() == phi::DataLayout::STRIDED;
    if (!is_plain_cpu(key)) continue;
    each.cpu[key.dtype()] = kernel.GetVariadicKernelFn<void*>();
    matches &= takes_the_same(kernel.args_def(), each.stand_in.args_def());
  }
  const std::vector<std::string> roles(each.entry.roles.begin(), each.entry.roles.end());
  const std::string paddle = own.empty() ? "absent" : !matches ? "different" : has_view ? "view" : "same";
  each.number = ask("paddle_kernel", each.name, std::string(each.entry.function_name), each.file, each.line,
                    name_of(each.dtype), roles, paddle).value;
}

// A kernel that only makes a view would be chosen first, and so it goes.
void take_place(const Registration& each, phi::KernelKeyMap& table) {
  const bool of_all_types = each.dtype == phi::DataType::UNDEFINED;
  std::vector<phi::KernelKey> keys;
  for (const auto& [key, kernel] : table) {
    if (key.backend() == phi::Backend::CPU && (of_all_types || key.dtype() == each.dtype)) keys.push_back(key);
  }
  for (const auto& key : keys) table.erase(key);
  if (!of_all_types) keys.emplace_back(phi::Backend::CPU, each.layout, each.dtype);
  for (const auto& key : keys) table[{phi::Backend::CPU, phi::DataLayout::ALL_LAYOUT, key.dtype()}] = each.stand_in;
}

}  // namespace

std::deque<Registration>& registrations() {
  static auto* const all = new std::deque<Registration>;
  return *all;
}

std::recursive_mutex& one_call() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

void announce_kernels(bool replace) {
  phi::KernelFactory& factory = phi::KernelFactory::Instance();
  for (Registration& each : registrations()) announce(each, factory.SelectKernelMap(each.name));
  for (Registration& each : registrations()) {
    if (replace && each.number) take_place(each, factory.kernels()[each.name]);
  }
}

}  // namespace xpusim::bridge

phi::XpusimKernelRegistrar::XpusimKernelRegistrar(RegType, const char* name, const char* backend, DataLayout layout,
                                                  DataType dtype, KernelArgsParseFn, KernelArgsDefFn body,
                                                  ::xpusim::bridge::Entry entry, void*, const char* file, int line) {
  if (std::string(backend) != "XPU") return;
  auto& all = ::xpusim::bridge::registrations();
  all.push_back({name, layout, dtype, body, entry, file, line});
  *entry.registration = &all.back();
}
