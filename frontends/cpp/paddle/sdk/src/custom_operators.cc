// Custom operators: their calls, and the functions of Paddle's tensor API that they use on the card.
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"
#include "registry.h"

namespace xpusim::bridge {
namespace {

struct CustomOperator {
  paddle::KernelFunc function;
  std::string file;
  int line;
  int number = 0;
  std::vector<int> on_host;
};

// By their stand-ins.
std::map<paddle::KernelFunc, CustomOperator>& custom_operators() {
  static auto* const all = new std::map<paddle::KernelFunc, CustomOperator>;
  return *all;
}

phi::DenseTensor* dense(const paddle::Tensor& tensor) {
  return tensor.defined() && tensor.is_dense_tensor() ? static_cast<phi::DenseTensor*>(tensor.impl().get()) : nullptr;
}

// It calls `action` with each tensor and its place in its list, after `next` for each list.
template <typename Action>
void each_tensor(Mirror& mirror, std::vector<paddle::Tensor>& tensors, const std::vector<std::pair<size_t, size_t>>& ranges, Action action) {
  for (const auto& [first, end] : ranges) {
    mirror.next_parameter();
    for (size_t i = first; i < end; ++i) {
      if (dense(tensors[i])) action(tensors[i], end - first > 1 ? int(i - first) : -1);
    }
  }
}

paddle::Tensor new_tensor(const phi::IntArray& shape, phi::DataType dtype, const phi::Place& place) {
  auto tensor = std::make_shared<phi::DenseTensor>();
  tensor->Resize(common::make_ddim(shape.GetData()));
  is_on_card(place) ? card_context().Alloc(tensor.get(), dtype) : card_context().HostAlloc(tensor.get(), dtype);
  return paddle::Tensor(tensor);
}

}  // namespace

paddle::KernelFunc remember_custom(paddle::KernelFunc stand_in, paddle::KernelFunc function, const char* file, int line) {
  custom_operators()[stand_in] = {function, file, line};
  return stand_in;
}

bool announce_custom_operators() {
  using Helper = paddle::OpMetaInfoHelper;
  for (const auto& [name, orders] : paddle::OpMetaInfoMap::Instance().GetMap()) {
    for (const paddle::OpMetaInfo& info : orders) {
      const auto found = custom_operators().find(Helper::GetKernelFn(info));
      if (found == custom_operators().end()) continue;
      CustomOperator& each = found->second;
      each.number = ask("paddle_custom_operator", Helper::GetOpName(info), each.file, each.line,
                        Helper::GetInputs(info), Helper::GetOutputs(info)).value;
      for (size_t i = 0; i < Helper::GetInputs(info).size(); ++i) {
        if (ask("paddle_stays_on_host", each.number, i).value) each.on_host.push_back(i);
      }
    }
  }
  return !custom_operators().empty();
}

void serve_custom(paddle::KernelFunc stand_in, paddle::CustomOpKernelContext* context) {
  std::lock_guard<std::recursive_mutex> turn(one_call());
  const CustomOperator& custom = custom_operators().at(stand_in);
  Mirror card(Mirror::kToCard, card_context(), custom.on_host);
  std::vector<paddle::Tensor>& inputs = *context->AllMutableInput();
  struct Restore {
    ~Restore() { std::copy(given.begin(), given.end(), inputs.begin()); }
    std::vector<paddle::Tensor>&inputs, given;
  } restore{inputs, inputs};
  std::vector<std::shared_ptr<phi::DenseTensor>> copies;
  each_tensor(card, inputs, context->InputRange(), [&](paddle::Tensor& tensor, int index) {
    card.add(dense(tensor), false, index, copies.emplace_back(std::make_shared<phi::DenseTensor>()).get());
    tensor = paddle::Tensor(copies.back());
  });
  CardCall call(custom.number, card.descriptions(), card.operands());
  card.fill();
  custom.function(context);
  call.finish(custom.file, custom.line);

  std::deque<phi::DenseTensor> results;
  each_tensor(card, *context->AllMutableOutput(), context->OutputRange(), [&](paddle::Tensor& tensor, int index) {
    if (!dense(tensor)->has_allocation() || !is_on_card(tensor.place())) return;
    card.add(dense(tensor), true, index, &results.emplace_back(*dense(tensor)));
    check_written(card.operands().back());
  });
  card.bring_back();
}

}  // namespace xpusim::bridge

// The wheel's own refuse a place that it was not built for.
namespace paddle::experimental {

Tensor empty(const IntArray& shape, DataType dtype, const Place& place, paddle::optional<Tensor*>) {
  return xpusim::bridge::new_tensor(shape, dtype, place);
}

Tensor empty_like(const Tensor& x, DataType dtype, const Place& place) {
  return empty(x.shape(), dtype == DataType::UNDEFINED ? x.dtype() : dtype,
               place.GetType() == phi::AllocationType::UNDEFINED ? x.place() : place);
}

static Tensor filled(Tensor tensor, const Scalar& value) {
  using namespace xpusim::bridge;
  const phi::DeviceContext* contexts[] = {&scratch_context(), &card_context()};
  fill_tensor(*contexts[is_on_card(tensor.place())], dense(tensor), tensor.dtype(), value);
  return tensor;
}

Tensor full(const IntArray& shape, const Scalar& value, DataType dtype, const Place& place, paddle::optional<Tensor*>) {
  return filled(empty(shape, dtype, place), value);
}

Tensor full_like(const Tensor& x, const Scalar& value, DataType dtype, const Place& place, paddle::optional<Tensor*>) {
  return filled(empty_like(x, dtype, place), value);
}

Tensor zeros(const IntArray& shape, DataType dtype, const Place& place, paddle::optional<Tensor*>) {
  return full(shape, 0, dtype, place);
}

Tensor ones(const IntArray& shape, DataType dtype, const Place& place, paddle::optional<Tensor*>) {
  return full(shape, 1, dtype, place);
}

Tensor zeros_like(const Tensor& x, DataType dtype, const Place& place, paddle::optional<Tensor*>) {
  return full_like(x, 0, dtype, place);
}

Tensor ones_like(const Tensor& x, DataType dtype, const Place& place, paddle::optional<Tensor*>) {
  return full_like(x, 1, dtype, place);
}

Tensor copy_to(const Tensor& x, const Place& place, bool, paddle::optional<Tensor*>) {
  auto copy = std::make_shared<phi::DenseTensor>();
  xpusim::bridge::copy_tensor(*xpusim::bridge::dense(x), place, copy.get());
  return Tensor(copy);
}

}  // namespace paddle::experimental

paddle::Tensor paddle::Tensor::copy_to(const Place& place, bool blocking) const {
  return experimental::copy_to(*this, place, blocking);
}
