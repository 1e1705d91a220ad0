// The virtual card as Paddle sees it: its context, its memory, and staging to and from it.
#pragma once

#include "paddle/phi/backends/cpu/cpu_context.h"
#include "paddle/phi/backends/xpu/xpu_context.h"
#include "paddle/phi/common/scalar.h"
#include "xpusim/bridge/mirror.h"

namespace xpusim::bridge {

// What fresh host memory holds, so that an output which a CPU kernel never writes can be told.
constexpr unsigned char kUnwritten = 0xA5;

// Put the card among Paddle's places, so that the wheel's own code can allocate and copy there.
void plug_in_card();
phi::XPUContext& card_context();
// A CPU context whose memory starts as kUnwritten, and whose random numbers are not the script's.
phi::CPUContext& scratch_context();

std::shared_ptr<phi::Allocation> allocate_on_card(size_t bytes, phi::DataType dtype, Label label);
std::shared_ptr<phi::Allocation> allocate_on_host(size_t bytes);
// Transfers that are not the kernel's own. With `is_read`, the bytes must have been written.
void upload(void* to, const void* from, size_t bytes, phi::DataType dtype);
void download(void* to, const void* from, size_t bytes, phi::DataType dtype, bool is_read);

inline bool is_on_card(const phi::Place& place) { return place.GetType() == phi::AllocationType::XPU; }
inline std::string name_of(phi::DataType dtype) { return phi::DataTypeToString(dtype); }
inline bool is_half(phi::DataType dtype) { return dtype == phi::DataType::FLOAT16 || dtype == phi::DataType::BFLOAT16; }
// From a tensor's first byte to its last.
size_t span_of(const phi::DenseTensor& tensor);
bool is_contiguous(const phi::DenseTensor& tensor);

// As Paddle's Full, Copy and Cast kernels, for any type.
void fill_tensor(const phi::DeviceContext& context, phi::DenseTensor* out, phi::DataType dtype, const phi::Scalar& value);
void copy_tensor(const phi::DenseTensor& given, const phi::Place& place, phi::DenseTensor* out);
void cast_tensor(const phi::DenseTensor& given, phi::DataType dtype, phi::DenseTensor* out);

// While it lasts, launches are a kernel's, and memory for these outputs takes their names.
class CardCall {
 public:
  CardCall(int kernel, const std::vector<std::string>& descriptions, const std::vector<Operand>& operands);
  ~CardCall();
  // Wait for the kernel's stream. A fault is raised as an error at this line of the user's.
  void finish(const std::string& file, int line) const;
};

}  // namespace xpusim::bridge
