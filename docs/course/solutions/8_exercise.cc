// device: kunlun-r200
// A solution to exercise 8. In NumPy it would be:
//
//   centred = x - x.mean(axis=1, keepdims=True)
//   variance = (centred**2).mean(axis=1, keepdims=True)
//   y = centred / np.sqrt(variance + epsilon) * gain
#include "../8_check.h"  // has the main that calls layer_norm

// Return at once from the function if a call fails.
#define TRY(call) \
  if (int status = (call)) return status

// y = x, less the mean of its row.
int centre(xpu::Context* ctx, const float* x, float* y, int rows, int columns) {
  // Bug 1: the guard was row_sums's, so the sums were given back before they were used.
  xpu::ctx_guard guard(ctx);
  float* means = guard.alloc_l3_or_gm<float>(rows);
  if (!means) return xpu::NO_ENOUGH_WORKSPACE;
  TRY(xpu::reduce_sum(ctx, x, means, {rows, columns}, {1}));
  TRY(xpu::scale(ctx, means, means, rows, true, 1.0f / columns, 0.0f));
  return xpu::broadcast_sub(ctx, x, means, y, {rows, columns}, {rows, 1});
}

// spreads = sqrt(variance + epsilon), for each row.
int measure(xpu::Context* ctx, const float* centred, float* spreads, int rows, int columns,
            float epsilon) {
  xpu::ctx_guard guard(ctx);
  float* squares = guard.alloc_l3_or_gm<float>(rows * columns);
  if (!squares) return xpu::NO_ENOUGH_WORKSPACE;
  TRY(xpu::square(ctx, centred, squares, rows * columns));
  TRY(xpu::reduce_sum(ctx, squares, spreads, {rows, columns}, {1}));
  // Bug 2: this divided by rows, which is right only for a square matrix.
  TRY(xpu::scale(ctx, spreads, spreads, rows, true, 1.0f / columns, epsilon));
  return xpu::sqrt(ctx, spreads, spreads, rows);
}

// x and y have the shape (rows, columns). gain has a value for each column, or is null for none.
int layer_norm(xpu::Context* ctx, const float* x, const float* gain, float* y, int rows,
               int columns, float epsilon) {
  xpu::ctx_guard guard(ctx);
  float* spreads = guard.alloc_l3_or_gm<float>(rows);
  // Bug 3: xpu_malloc counts bytes, and was given a count of elements.
  // Bug 4: the early return skipped xpu_free. A guard counts elements, and frees on every way out.
  float* centred = guard.alloc_l3_or_gm<float>(rows * columns);
  if (!spreads || !centred) return xpu::NO_ENOUGH_WORKSPACE;
  TRY(centre(ctx, x, centred, rows, columns));
  TRY(measure(ctx, centred, spreads, rows, columns, epsilon));
  TRY(xpu::broadcast_div(ctx, centred, spreads, y, {rows, columns}, {rows, 1}));
  if (!gain) return xpu::SUCCESS;
  return xpu::broadcast_mul(ctx, y, gain, y, {rows, columns}, {1, columns});
}
