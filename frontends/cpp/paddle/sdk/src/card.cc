#include "card.h"

#include <cstring>

#include "paddle/phi/backends/context_pool.h"
#include "paddle/phi/backends/xpu/enforce_xpu.h"
#include "paddle/phi/common/memory_utils.h"
#include "xpu/api.h"

namespace xpusim::bridge {
namespace {

const std::vector<Operand>* present_operands = nullptr;

// An allocator is told only a size, so the context leaves the rest here.
struct Purpose {
  phi::DataType dtype = phi::DataType::UINT8;
  Label label;
};
thread_local Purpose purpose;

phi::Allocator::AllocationPtr owning(phi::Allocation* allocation) {
  return {allocation, [](phi::Allocation* each) { delete each; }};
}

phi::Allocator::AllocationPtr take_from_card(size_t bytes, Purpose why) {
  if (!bytes) return owning(new phi::Allocation(nullptr, 0, phi::XPUPlace(0)));
  const int64_t address = ask("paddle_allocate", bytes, name_of(why.dtype), why.label.parameter, why.label.index).value;
  if (!address) PADDLE_THROW(common::errors::ResourceExhausted("The XPU has no room for %d bytes.", bytes));
  auto release = [](phi::Allocation* each) { ask("paddle_free", number(each->ptr())); };
  return owning(new phi::Allocation(reinterpret_cast<void*>(address), bytes, release, phi::XPUPlace(0)));
}

struct CardAllocator : phi::Allocator {
  AllocationPtr Allocate(size_t bytes) override { return take_from_card(bytes, std::exchange(purpose, {})); }
};

struct HostAllocator : phi::Allocator {
  AllocationPtr Allocate(size_t bytes) override {
    void* memory = bytes ? std::memset(::operator new(bytes, std::align_val_t{64}), kUnwritten, bytes) : nullptr;
    auto release = [](phi::Allocation* each) { ::operator delete(each->ptr(), std::align_val_t{64}); };
    return owning(new phi::Allocation(memory, bytes, release, phi::CPUPlace()));
  }
};

struct CardContext : phi::XPUContext {
  void* Alloc(phi::TensorBase* tensor, phi::DataType dtype, size_t bytes, bool pinned, bool fake) const override {
    purpose = {dtype, {}};
    for (size_t i = 0; present_operands && i < present_operands->size(); ++i) {
      if ((*present_operands)[i].copy == tensor) purpose.label = (*present_operands)[i].label;
    }
    void* memory = XPUContext::Alloc(tensor, dtype, bytes, pinned, fake);
    purpose = {};
    return memory;
  }
};

// Contexts and allocators are never destroyed, since tensors may outlast any static object.
template <typename Context>
Context* equipped(Context* context, phi::Allocator* allocator, phi::Generator* generator) {
  auto* host = new HostAllocator;
  context->SetAllocator(allocator), context->SetZeroAllocator(allocator);
  context->SetHostAllocator(host), context->SetHostZeroAllocator(host), context->SetPinnedAllocator(host);
  context->SetGenerator(generator), context->SetHostGenerator(generator);
  return context;
}

// As in Paddle, a copy that involves the host first waits for the context's stream.
void copy_bytes(const phi::Place& to_place, void* to, const phi::Place& from_place, const void* from, size_t bytes) {
  if (!bytes) return;
  if (is_on_card(to_place) && is_on_card(from_place)) {
    PADDLE_ENFORCE_XDNN_SUCCESS(api::memcpy_device(card_context().x_context(), to, from, bytes), "copy");
    return;
  }
  card_context().Wait();
  PADDLE_ENFORCE_XPU_SUCCESS(xpu_memcpy(to, from, bytes, is_on_card(to_place) ? XPU_HOST_TO_DEVICE : XPU_DEVICE_TO_HOST));
}

void extend_memory_utils() {
  using Methods = std::unique_ptr<phi::MemoryInterface>;
  static_assert(sizeof(phi::MemoryUtils) == sizeof(Methods), "the table is its one, private, member");
  phi::MemoryInterface& methods = *reinterpret_cast<Methods&>(phi::MemoryUtils::Instance());
  static const phi::MemoryInterface own = methods;
  methods.alloc = [](const phi::Place& place, size_t bytes) {
    return is_on_card(place) ? take_from_card(bytes, {}) : own.alloc(place, bytes);
  };
  methods.alloc_with_stream = [](const phi::Place& place, size_t bytes, const phi::Stream& stream) {
    return is_on_card(place) ? take_from_card(bytes, {}) : own.alloc_with_stream(place, bytes, stream);
  };
  methods.alloc_shared = [](const phi::Place& place, size_t bytes) {
    return is_on_card(place) ? take_from_card(bytes, {}) : own.alloc_shared(place, bytes);
  };
  methods.alloc_shared_with_stream = [](const phi::Place& place, size_t bytes, const phi::Stream& stream) {
    return is_on_card(place) ? take_from_card(bytes, {}) : own.alloc_shared_with_stream(place, bytes, stream);
  };
  methods.copy = [](phi::Place to_place, void* to, phi::Place from_place, const void* from, size_t bytes) {
    if (is_on_card(to_place) || is_on_card(from_place)) return copy_bytes(to_place, to, from_place, from, bytes);
    own.copy(to_place, to, from_place, from, bytes);
  };
  methods.copy_with_stream = [](phi::Place to_place, void* to, phi::Place from_place, const void* from, size_t bytes, void*) {
    phi::memory_utils::Copy(to_place, to, from_place, from, bytes);
  };
}

void stage(const char* name, const void* address, size_t bytes, phi::DataType dtype, bool is_read, const void* from, void* to) {
  if (!bytes) return;
  const std::string type = name_of(dtype);
  Message m(name);
  m.natural(number(address)), m.natural(bytes), m.text(type.c_str()), m.boolean(is_read);
  PADDLE_ENFORCE_XPU_SUCCESS(static_cast<int>(m.send(from, to, bytes).status));
}

}  // namespace

void plug_in_card() {
  extend_memory_utils();
  std::promise<std::unique_ptr<phi::DeviceContext>> ready;
  phi::Generator* seeded_by_script = phi::DefaultCPUGenerator().get();
  ready.set_value(std::unique_ptr<phi::DeviceContext>(equipped(new CardContext, new CardAllocator, seeded_by_script)));
  const auto& pool = phi::DeviceContextPool::Instance().device_contexts();
  auto* kept = new std::shared_future<std::unique_ptr<phi::DeviceContext>>(ready.get_future());
  const_cast<std::decay_t<decltype(pool)>&>(pool)[phi::XPUPlace(0)] = *kept;
}

phi::XPUContext& card_context() {
  static auto* const context = phi::DeviceContextPool::Instance().Get(phi::XPUPlace(0));
  return static_cast<phi::XPUContext&>(*context);
}

phi::CPUContext& scratch_context() {
  static auto* const context = equipped(new phi::CPUContext(phi::CPUPlace()), new HostAllocator, new phi::Generator(0));
  return *context;
}

std::shared_ptr<phi::Allocation> allocate_on_card(size_t bytes, phi::DataType dtype, Label label) {
  return take_from_card(bytes, {dtype, label});
}

std::shared_ptr<phi::Allocation> allocate_on_host(size_t bytes) {
  return phi::memory_utils::AllocShared(phi::CPUPlace(), bytes);
}

void upload(void* to, const void* from, size_t bytes, phi::DataType dtype) {
  stage("paddle_upload", to, bytes, dtype, false, from, nullptr);
}

void download(void* to, const void* from, size_t bytes, phi::DataType dtype, bool is_read) {
  if (bytes) std::memset(to, 0, bytes);  // an estimate sends nothing
  stage("paddle_download", from, bytes, dtype, is_read, nullptr, to);
}

bool is_contiguous(const phi::DenseTensor& tensor) {
  return tensor.numel() <= 1 || tensor.strides().size() != tensor.dims().size() || tensor.meta().is_contiguous();
}

size_t span_of(const phi::DenseTensor& tensor) {
  if (tensor.numel() <= 0 || tensor.dtype() == phi::DataType::UNDEFINED) return 0;
  int64_t elements = tensor.numel();
  if (!is_contiguous(tensor)) {
    elements = 1;
    for (int i = 0; i < tensor.dims().size(); ++i) elements += (tensor.dims()[i] - 1) * std::max<int64_t>(tensor.strides()[i], 0);
  }
  return elements * phi::SizeOf(tensor.dtype());
}

CardCall::CardCall(int kernel, const std::vector<std::string>& descriptions, const std::vector<Operand>& operands) {
  launch("paddle_begin", card_context().x_context(), kernel, descriptions);
  present_operands = &operands;
}

void CardCall::finish(const std::string& file, int line) const {
  if (!ask("paddle_has_faulted", number(card_context().stream())).value) return;
  throw common::enforce::EnforceNotMet(common::errors::External("The XPU has faulted; xpusim's report says where."), file.c_str(), line);
}

CardCall::~CardCall() {
  present_operands = nullptr;
  ask("paddle_end");
}

}  // namespace xpusim::bridge
