// This is included inside DenseTensor, which in later versions of Paddle has these members too.

public:
template <typename Size>
DenseTensor& Resize(const std::vector<Size>& shape) {
  return Resize(common::make_ddim(shape));
}
