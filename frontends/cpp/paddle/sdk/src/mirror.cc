#include <algorithm>
#include <cstring>

#include "card.h"
#include "paddle/phi/core/tensor_utils.h"
#include "xpusim/bridge/arguments.h"

namespace xpusim::bridge {
namespace {

template <typename From, typename To>
void convert(void* to, const void* from, size_t count) {
  const From* source = static_cast<const From*>(from);
  std::transform(source, source + count, static_cast<To*>(to), [](From each) { return static_cast<To>(each); });
}

char* byte_at(const std::shared_ptr<phi::Allocation>& holder, size_t offset) {
  return static_cast<char*>(holder->ptr()) + offset;
}

void transfer(void* to, const void* from, size_t bytes, phi::DataType dtype, bool is_read) {
  if (is_on_device(to)) {
    upload(to, from, bytes, dtype);
  } else if (is_on_device(from)) {
    download(to, from, bytes, dtype, is_read);
  } else if (bytes) {
    std::memcpy(to, from, bytes);
  }
}

// DenseTensor's own setters refuse a shape that is not yet known, or that its memory does not fit.
void assign(phi::DenseTensor* tensor, phi::DenseTensorMeta meta, std::shared_ptr<phi::Allocation> holder) {
  tensor->clear();
  tensor->ResetHolder(holder);
  *phi::DenseTensorUtils::GetMutableMeta(tensor) = std::move(meta);
}

}  // namespace

bool Mirror::widens(phi::DataType dtype) const { return route_ == kToFloat32 && is_half(dtype); }

phi::DenseTensor* Mirror::add(const phi::DenseTensor* tensor, bool is_output, int index, phi::DenseTensor* storage) {
  if (!tensor) return nullptr;
  auto* original = const_cast<phi::DenseTensor*>(tensor);
  phi::DenseTensor* copy = route_ == kInPlace ? original : storage;
  for (const Operand& each : operands_) {
    if (!copy && each.original == original) copy = each.copy;
  }
  operands_.push_back({{int(descriptions_.size()) - 1, index}, is_output, original, copy ? copy : &copies_.emplace_back()});
  if (!is_output) {
    std::string& text = descriptions_.back();
    text += (text.empty() ? "" : " and ") + name_of(tensor->dtype()) + shown(common::vectorize<int64_t>(tensor->dims()));
  }
  return operands_.back().copy;
}

phi::TensorBase* add_any(Mirror& mirror, const phi::TensorBase* tensor, bool is_output, int index) {
  if (!tensor) return nullptr;
  if (phi::DenseTensor::classof(tensor)) return mirror.add(static_cast<const phi::DenseTensor*>(tensor), is_output, index);
  if (!phi::SelectedRows::classof(tensor)) return const_cast<phi::TensorBase*>(tensor);
  auto* original = const_cast<phi::SelectedRows*>(static_cast<const phi::SelectedRows*>(tensor));
  auto copy = std::make_shared<phi::SelectedRows>(original->rows(), original->height());
  const bool is_copied = mirror.add(&original->value(), is_output, index, copy->mutable_value()) != &original->value();
  // The action also keeps the copy alive.
  mirror.on_return([=] {
    if (is_output && is_copied) original->set_rows(copy->rows()), original->set_height(copy->height());
  });
  return is_copied ? copy.get() : original;
}

Mirror::Block& Mirror::block_for(const Operand& operand) {
  const bool on_card = route_ == kToCard && !std::count(on_host_.begin(), on_host_.end(), operand.label.parameter);
  const auto& holder = operand.original->Holder();
  for (Block& each : blocks_) {
    if (each.original->ptr() == holder->ptr() && each.on_card == on_card) return each;
  }
  return blocks_.emplace_back(Block{holder, nullptr, operand.label, operand.original->dtype(), SIZE_MAX, 0, on_card});
}

void Mirror::fill() {
  if (route_ == kInPlace) return;
  // A copy is no larger than its tensors, though Paddle's allocator rounds up, so that bounds are tight.
  for (const Operand& each : operands_) {
    const phi::DenseTensor& tensor = *each.original;
    if (!tensor.initialized() || !span_of(tensor)) continue;
    Block& block = block_for(each);
    const size_t size = tensor.Holder()->size();
    const bool is_plain = is_contiguous(tensor);
    // A kernel may set an output's offset, from the start of its memory.
    block.start = std::min(block.start, is_plain && !each.is_output ? tensor.offset() : 0);
    block.end = std::max(block.end, is_plain ? std::min(size, tensor.offset() + span_of(tensor)) : size);
    (each.is_output ? block.has_output : block.has_input) = true;
  }
  for (Block& block : blocks_) copy_block(block);
  for (const Operand& each : operands_) {
    const phi::DenseTensor& tensor = *each.original;
    phi::DenseTensorMeta meta = tensor.meta();
    std::shared_ptr<phi::Allocation> holder;
    meta.offset = 0;
    if (tensor.initialized() && span_of(tensor)) {
      const Block& block = block_for(each);
      holder = block.copy;
      meta.offset = (tensor.offset() - block.start) * (widens(block.dtype) ? 2 : 1);
    } else if (tensor.has_allocation()) {
      holder = std::make_shared<phi::Allocation>(nullptr, 0, context_.GetPlace());
    }
    if (widens(meta.dtype)) meta.dtype = phi::DataType::FLOAT32;
    assign(each.copy, meta, holder);
  }
}

void Mirror::copy_block(Block& block) {
  const size_t bytes = block.end - block.start;
  const char* source = byte_at(block.original, block.start);
  if (widens(block.dtype)) {
    block.copy = allocate_on_host(2 * bytes);
    auto* widen = block.dtype == phi::DataType::FLOAT16 ? convert<phi::float16, float> : convert<phi::bfloat16, float>;
    return widen(block.copy->ptr(), source, bytes / 2);
  }
  block.copy = block.on_card ? allocate_on_card(bytes, block.dtype, block.label) : allocate_on_host(bytes);
  transfer(block.copy->ptr(), source, bytes, block.dtype, block.has_input && !block.has_output);
}

// The block that holds an output: one that was copied, or else new memory where the caller is.
Mirror::Block& Mirror::returned_block(const Operand& output) {
  const phi::DenseTensor& copy = *output.copy;
  const size_t size = copy.Holder()->size();
  const size_t end = is_contiguous(copy) ? std::min(size, copy.offset() + span_of(copy)) : size;
  for (Block& each : blocks_) {
    if (each.copy->ptr() == copy.Holder()->ptr() && end <= each.end - each.start) return each;
  }
  auto home = route_ == kToHost ? allocate_on_card(end, copy.dtype(), {}) : allocate_on_host(end);
  return blocks_.emplace_back(Block{home, copy.Holder(), output.label, copy.dtype(), 0, end, is_on_card(copy.place())});
}

void Mirror::bring_back() {
  if (route_ == kInPlace) return;
  if (route_ == kToFloat32) blocks_.clear();  // their copies are of another size
  for (const Operand& each : operands_) {
    if (!each.is_output) continue;
    phi::DenseTensorMeta meta = each.copy->meta();
    std::shared_ptr<phi::Allocation> holder;
    if (!each.copy->initialized() || !span_of(*each.copy)) {
      if (each.copy->has_allocation()) holder = route_ == kToHost ? allocate_on_card(0, meta.dtype, {}) : allocate_on_host(0);
    } else if (widens(each.original->dtype()) && meta.dtype == phi::DataType::FLOAT32) {
      const size_t count = span_of(*each.copy) / sizeof(float);
      meta.dtype = each.original->dtype(), meta.offset = 0, holder = allocate_on_host(2 * count);
      auto* narrow = meta.dtype == phi::DataType::FLOAT16 ? convert<float, phi::float16> : convert<float, phi::bfloat16>;
      narrow(holder->ptr(), each.copy->data(), count);
    } else {
      Block& block = returned_block(each);
      block.has_output = true, block.dtype = meta.dtype;
      holder = block.original, meta.offset += block.start;
    }
    assign(each.original, meta, holder);
  }
  for (Block& each : blocks_) {
    each.is_overwritten = each.on_card && !each.has_output && ask("paddle_was_written", number(each.copy->ptr())).value;
    if (each.has_output || each.is_overwritten) {
      transfer(byte_at(each.original, each.start), each.copy->ptr(), each.end - each.start, each.dtype, false);
    }
  }
  for (const auto& action : on_return_) action();
}

bool Mirror::was_overwritten(const Operand& input) const {
  return std::any_of(blocks_.begin(), blocks_.end(), [&](const Block& each) {
    return each.is_overwritten && each.copy == input.copy->Holder();
  });
}

}  // namespace xpusim::bridge
