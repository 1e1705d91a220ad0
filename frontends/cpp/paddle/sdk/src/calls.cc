// One call of a loaded kernel: on the CPU for reference, on the card, and the two compared.
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "paddle/phi/backends/context_pool.h"
#include "registry.h"

namespace xpusim::bridge {
namespace {

const pid_t first_process = getpid();
thread_local int cpu_kernels_running = 0;

void run_cpu_kernel(void* function, const Invoke& invoke, Mirror& mirror) {
  struct Running {
    Running() { ++cpu_kernels_running; }
    ~Running() { --cpu_kernels_running; }
  } running;
  invoke(function, mirror);
}

void* cpu_kernel(const Registration& kernel, phi::DataType dtype) {
  const auto found = kernel.cpu.find(dtype);
  return found == kernel.cpu.end() ? nullptr : found->second;
}

// Paddle's own result, on copies of the arguments. `absence` says why there is none.
struct Reference {
  Reference(const Registration& kernel, phi::DataType dtype, const Invoke& invoke) {
    void* function = cpu_kernel(kernel, dtype);
    const bool widens = !function && is_half(dtype);
    if (widens) function = cpu_kernel(kernel, phi::DataType::FLOAT32);
    if (!function) {
      absence = "Paddle has no CPU kernel for " + name_of(dtype);
      return;
    }
    const auto engine = scratch_context().GetGenerator()->GetCPUEngine();
    const std::mt19937_64 before = *engine;
    try {
      run_cpu_kernel(function, invoke, mirror.emplace(widens ? Mirror::kToFloat32 : Mirror::kWithinHost, scratch_context()));
      if (*engine != before) absence = "it draws random numbers";
    } catch (const common::enforce::EnforceNotMet& error) {
      mirror.reset(), absence = "Paddle's CPU kernel raised " + error.simple_error_str();
    } catch (const std::exception& error) {
      mirror.reset(), absence = std::string("Paddle's CPU kernel raised ") + error.what();
    }
  }

  // Some outputs, such as the statistics of a normalisation in inference, are only placeholders.
  bool leaves_unwritten(size_t operand) const {
    if (!mirror) return false;
    const phi::DenseTensor& tensor = *mirror->operands()[operand].copy;
    if (!tensor.initialized()) return tensor.numel() != 0 || !tensor.has_allocation();
    const auto* bytes = static_cast<const unsigned char*>(tensor.Holder()->ptr()) + tensor.offset();
    return span_of(tensor) && std::all_of(bytes, bytes + span_of(tensor), [](auto each) { return each == kUnwritten; });
  }

  std::optional<Mirror> mirror;
  std::string absence;
};

void send_values(const char* request, Label label, const phi::DenseTensor& tensor) {
  const bool fits = tensor.initialized() && tensor.offset() + span_of(tensor) <= tensor.Holder()->size();
  const size_t bytes = fits ? span_of(tensor) : 0;
  const std::string type = name_of(tensor.dtype());
  const auto strides = is_contiguous(tensor) ? std::vector<int64_t>() : common::vectorize<int64_t>(tensor.strides());
  Message m(request);
  m.integer(label.parameter), m.integer(label.index), m.text(type.c_str());
  put(m, common::vectorize<int64_t>(tensor.dims())), put(m, strides), m.natural(bytes);
  m.send(bytes ? tensor.data() : nullptr, nullptr, bytes);
}

// An input's largest magnitude, and the one that a tenth of a sample of its nonzero ones are below.
template <typename T>
void send_magnitudes(const phi::DenseTensor& input) {
  const T* values = input.data<T>();
  const size_t count = span_of(input) / sizeof(T);
  double peak = 0;
  for (size_t k = 0; k < count; ++k) peak = std::fmax(peak, std::fabs(values[k]));
  std::vector<double> sample;
  for (size_t k = 0; k < count; k += count / 1024 | 1) {
    if (std::fabs(values[k]) > 0) sample.push_back(std::fabs(values[k]));
  }
  std::sort(sample.begin(), sample.end());
  ask("paddle_input_magnitudes", peak, sample.empty() ? peak : sample[sample.size() / 10]);
}

void compare(const Mirror& card, const Reference& reference) {
  const std::vector<Operand>&own = card.operands(), &theirs = reference.mirror->operands();
  for (size_t i = 0; i < own.size(); ++i) {
    if (!own[i].is_output && own[i].original->initialized()) {
      const phi::DenseTensor& input = *theirs[i].copy;
      if (input.dtype() == phi::DataType::FLOAT32) send_magnitudes<float>(input);
      if (input.dtype() == phi::DataType::FLOAT64) send_magnitudes<double>(input);
    }
    if (own[i].is_output ? reference.leaves_unwritten(i) : !card.was_overwritten(own[i])) continue;
    send_values("paddle_expect", own[i].label, *theirs[i].copy);
    send_values("paddle_compare", own[i].label, *own[i].original);
  }
}

// With no CPU kernel either, a script under an estimate goes on with zeros.
void give_zeros(const Mirror& card) {
  for (const Operand& each : card.operands()) {
    if (!each.is_output || !each.copy->has_allocation() || each.original->initialized()) continue;
    each.original->Resize(each.copy->dims());
    void* memory = scratch_context().Alloc(each.original, each.copy->dtype());
    if (memory) std::memset(memory, 0, span_of(*each.original));
  }
}

}  // namespace

void check_written(const Operand& output) {
  const phi::DenseTensor& tensor = *output.copy;
  if (!span_of(tensor) || !is_contiguous(tensor) || (tensor.initialized() && !is_on_card(tensor.place()))) return;
  const uintptr_t address = tensor.initialized() ? number(tensor.Holder()->ptr()) + tensor.offset() : 0;
  ask("paddle_check_written", output.label.parameter, output.label.index, address, span_of(tensor), name_of(tensor.dtype()));
}

void serve(Registration& kernel, const Invoke& invoke) {
  if (is_driven) {
    Mirror as_given(Mirror::kInPlace, card_context());
    return invoke(kernel.entry.function, as_given);
  }
  Mirror given(Mirror::kInPlace, scratch_context());
  invoke(nullptr, given);
  const bool has_own_type = kernel.dtype != phi::DataType::UNDEFINED || given.operands().empty();
  const phi::DataType dtype = has_own_type ? kernel.dtype : given.operands()[0].original->dtype();
  // A CPU kernel may come here through Paddle's table, and so may a data loader's forked worker.
  if (cpu_kernels_running || getpid() != first_process) {
    void* function = cpu_kernel(kernel, dtype);
    PADDLE_ENFORCE_NOT_NULL(function, common::errors::NotFound("%s has no CPU kernel for %s.", kernel.name, name_of(dtype)));
    Mirror as_given(Mirror::kInPlace, *phi::DeviceContextPool::Instance().Get(phi::CPUPlace()));
    return invoke(function, as_given);
  }

  std::lock_guard<std::recursive_mutex> turn(one_call());
  Reference reference(kernel, dtype, invoke);
  Mirror card(Mirror::kToCard, card_context(), kernel.on_host);
  CardCall call(kernel.number, given.descriptions(), card.operands());
  invoke(kernel.entry.function, card);
  call.finish(kernel.file, kernel.line);
  for (size_t i = 0; i < card.operands().size(); ++i) {
    const Operand& each = card.operands()[i];
    const bool is_due = reference.mirror ? !reference.leaves_unwritten(i) : each.copy->initialized();
    if (each.is_output && is_due) check_written(each);
  }
  if (!ask("paddle_has_values").value) return reference.mirror ? reference.mirror->bring_back() : give_zeros(card);
  card.bring_back();
  if (reference.absence.empty()) return compare(card, reference);
  ask("paddle_uncompared", reference.absence);
}

void stop_for_want_of(const char* name) { ask("paddle_undefined", std::string(name)); }

void run_on_host(const char* name, void* function, const Invoke& invoke) {
  ask("paddle_uncosted", std::string(name));
  card_context().Wait();
  Mirror host(Mirror::kToHost, scratch_context());
  run_cpu_kernel(function, invoke, host);
  host.bring_back();
}

}  // namespace xpusim::bridge
