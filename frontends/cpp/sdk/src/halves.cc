// The 16-bit floats. Both round to the nearest, and ties to even.
#include <cmath>
#include <cstring>

#include "xpusim/types.h"

float16::float16(float value) : val(std::signbit(value) ? 0x8000 : 0) {
  const float size = std::fabs(value);
  if (std::isnan(value)) {
    val |= 0x7e00;
  } else if (size >= 65520.0f) {
    val |= 0x7c00;
  } else {
    // The leading 1 of the rounded significand carries into the exponent's field.
    const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
    val |= ((exponent + 14) << 10) + static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  }
}

float16::operator float() const {
  const int field = val >> 10 & 31, fraction = val & 1023;
  const float size = field == 31 ? (fraction ? NAN : INFINITY)
                     : field     ? std::ldexp(1024.0f + fraction, field - 25)
                                 : std::ldexp(1.0f * fraction, -24);
  return val & 0x8000 ? -size : size;
}

bfloat16::bfloat16(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  val = std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

bfloat16::operator float() const {
  const uint32_t bits = uint32_t{val} << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
