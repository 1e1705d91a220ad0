// A call's tensors, copied to where the called function needs them, and its results brought back.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/device_context.h"

namespace xpusim::bridge {

// A parameter after the context, and the place of a tensor in it if it is a list.
struct Label {
  int parameter = -1;
  int index = -1;
};

struct Operand {
  Label label;
  bool is_output;
  phi::DenseTensor* original;
  phi::DenseTensor* copy;
};

// Tensors that share memory have copies that share it too, so working in place is kept.
class Mirror {
 public:
  enum Route {
    kInPlace,      // nothing is copied
    kToCard,       // for a loaded kernel
    kToHost,       // for a CPU kernel that stands in for an XPU one
    kWithinHost,   // for the reference
    kToFloat32,    // for the reference, where the CPU has no kernel for a 16-bit float
  };

  // The parameters in `on_host` stay there.
  Mirror(Route route, const phi::DeviceContext& context, std::vector<int> on_host = {})
      : route_(route), context_(context), on_host_(std::move(on_host)) {}

  const phi::DeviceContext& context() const { return context_; }
  const std::vector<Operand>& operands() const { return operands_; }
  // The value of each attribute, and the type and shape of each input.
  const std::vector<std::string>& descriptions() const { return descriptions_; }

  void next_parameter(std::string description = "") { descriptions_.push_back(std::move(description)); }
  // The copy, which has its memory only after `fill`. It is made in `storage`, if that is given.
  phi::DenseTensor* add(const phi::DenseTensor* tensor, bool is_output, int index = -1,
                        phi::DenseTensor* storage = nullptr);
  void on_return(std::function<void()> action) { on_return_.push_back(std::move(action)); }

  void fill();
  void bring_back();
  // Whether the call wrote to this input's memory, which is no output's. Known after `bring_back`.
  bool was_overwritten(const Operand& input) const;

 private:
  // The bytes from `start` to `end` of an allocation, and their copy.
  struct Block {
    std::shared_ptr<phi::Allocation> original, copy;
    Label label;
    phi::DataType dtype;
    size_t start, end;
    bool on_card, has_input = false, has_output = false, is_overwritten = false;
  };

  Block& block_for(const Operand& operand);
  void copy_block(Block& block);
  Block& returned_block(const Operand& output);
  bool widens(phi::DataType dtype) const;

  Route route_;
  const phi::DeviceContext& context_;
  std::vector<int> on_host_;
  std::vector<Operand> operands_;
  std::vector<std::string> descriptions_;
  std::vector<std::function<void()>> on_return_;
  std::deque<phi::DenseTensor> copies_;
  std::deque<Block> blocks_;
};

}  // namespace xpusim::bridge
