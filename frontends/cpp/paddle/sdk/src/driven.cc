// Calls that the simulator makes itself, with tensors that it has already put on the card.
#include <iomanip>
#include <sstream>

#include "registry.h"

namespace xpusim::bridge {
namespace {

// An order is text: the kernel and its type, then for each parameter a count and so many items.
class Order {
 public:
  explicit Order(size_t bytes) {
    std::string text(bytes, ' ');
    Message("paddle_order").send(nullptr, text.data(), bytes);
    words_.str(text);
  }

  std::string word() {
    std::string next;
    words_ >> std::quoted(next);
    return next;
  }

  template <typename T>
  T item() {
    if constexpr (std::is_same_v<T, std::string>) {
      return word();
    } else if constexpr (std::is_same_v<T, phi::DataType>) {
      return phi::StringToDataType(word());
    } else if constexpr (std::is_same_v<T, phi::Scalar>) {
      const std::string next = word();
      const bool is_whole = next.find_first_not_of("-0123456789") == std::string::npos;
      return is_whole ? phi::Scalar(int64_t{std::stoll(next)}) : phi::Scalar(std::stod(next));
    } else {
      return item<phi::Scalar>().to<T>();
    }
  }

  template <typename T>
  std::vector<T> items() {
    std::vector<T> values(std::stoul(word()));
    for (size_t i = 0; i < values.size(); ++i) values[i] = item<T>();
    return values;
  }

  template <typename T>
  T only() {
    const std::vector<T> values = items<T>();
    PADDLE_ENFORCE_EQ(values.size(), 1, common::errors::InvalidArgument("A list is given for an attribute that is one value."));
    return values[0];
  }

 private:
  std::istringstream words_;
};

phi::Attribute attribute(Order& order, phi::AttributeType type) {
  using Type = phi::AttributeType;
  switch (type) {
    case Type::BOOL: return order.only<bool>();
    case Type::INT32: return order.only<int>();
    case Type::INT64: return order.only<int64_t>();
    case Type::FLOAT32: return order.only<float>();
    case Type::FLOAT64: return order.only<double>();
    case Type::STRING: return order.only<std::string>();
    case Type::SCALAR: return order.only<phi::Scalar>();
    case Type::DATA_TYPE: return order.only<phi::DataType>();
    case Type::DATA_LAYOUT: return common::StringToDataLayout(order.only<std::string>());
    case Type::BOOLS: return order.items<bool>();
    case Type::INT32S: return order.items<int>();
    case Type::INT64S: return order.items<int64_t>();
    case Type::FLOAT32S: return order.items<float>();
    case Type::FLOAT64S: return order.items<double>();
    case Type::STRINGS: return order.items<std::string>();
    case Type::SCALARS: return order.items<phi::Scalar>();
    case Type::INT_ARRAY: return phi::IntArray(order.items<int64_t>());
    default: return order.items<std::string>(), phi::Place(phi::XPUPlace(0));
  }
}

// A tensor is its type, its shape and its address, which is 0 for an output.
void read_tensor(Order& order, bool is_input, bool on_host, phi::DenseTensor* tensor) {
  const phi::DataType dtype = order.item<phi::DataType>();
  tensor->Resize(common::make_ddim(order.items<int64_t>())).set_type(dtype);
  void* address = reinterpret_cast<void*>(order.item<int64_t>());
  const size_t bytes = span_of(*tensor);
  if (!is_input) return;
  tensor->ResetHolder(on_host ? allocate_on_host(bytes) : std::make_shared<phi::Allocation>(address, bytes, phi::XPUPlace(0)));
  if (on_host) download(tensor->data(), address, bytes, dtype, true);
}

const Registration& chosen(Order& order) {
  const int number = order.item<int>();
  const phi::DataType dtype = order.item<phi::DataType>();
  return *std::find_if(registrations().begin(), registrations().end(), [&](const Registration& each) {
    return each.number == number && (each.dtype == dtype || each.dtype == phi::DataType::UNDEFINED);
  });
}

void give_result(const Operand& output) {
  phi::DenseTensor& tensor = *output.copy;
  if (tensor.initialized() && !is_on_card(tensor.place())) copy_tensor(tensor, phi::XPUPlace(0), &tensor);
  const uintptr_t address = tensor.initialized() ? number(tensor.Holder()->ptr()) + tensor.offset() : 0;
  ask("paddle_result", output.label.parameter, output.label.index, address, name_of(tensor.dtype()),
      common::vectorize<int64_t>(tensor.dims()));
}

void carry_out(Order order) {
  const Registration& kernel = chosen(order);
  phi::KernelContext context(&scratch_context());
  std::deque<phi::DenseTensor> tensors;
  std::vector<Operand> outputs;
  size_t attributes = 0;
  for (int i = 0; i < int(kernel.entry.roles.size()); ++i) {
    const char* role = kernel.entry.roles[i];
    if (!is_input(role) && !is_output(role)) {
      context.EmplaceBackAttr(attribute(order, kernel.stand_in.args_def().attribute_defs()[attributes++].type_index));
      continue;
    }
    paddle::small_vector<phi::TensorBase*> given;
    for (int k = 0, count = order.item<int>(); k < count; ++k) {
      phi::DenseTensor* tensor = &tensors.emplace_back();
      read_tensor(order, is_input(role), std::count(kernel.on_host.begin(), kernel.on_host.end(), i), tensor);
      given.push_back(tensor);
      if (is_output(role)) outputs.push_back({{i, std::strstr(role, "list") ? k : -1}, true, tensor, tensor});
    }
    if (given.empty()) given.push_back(nullptr);
    is_input(role) ? context.EmplaceBackInputs({given.begin(), given.end()}) : context.EmplaceBackOutputs(given);
  }
  CardCall call(kernel.number, {}, outputs);
  kernel.stand_in(&context);
  for (const Operand& each : outputs) give_result(each);
}

}  // namespace

void take_orders() {
  is_driven = true;
  while (const int64_t bytes = ask("paddle_next_order").value) {
    try {
      carry_out(Order(bytes));
    } catch (const common::enforce::EnforceNotMet& error) {
      ask("paddle_raised", error.simple_error_str());
    } catch (const std::exception& error) {
      ask("paddle_raised", std::string(error.what()));
    }
    card_context().SetXContext(nullptr);  // the next call is on another card
  }
}

}  // namespace xpusim::bridge
