// device: kunlun-r200
// Layer normalisation, with four bugs. In NumPy it would be:
//
//   centred = x - x.mean(axis=1, keepdims=True)
//   variance = (centred**2).mean(axis=1, keepdims=True)
//   y = centred / np.sqrt(variance + epsilon) * gain
#include "8_check.h"  // has the main that calls layer_norm

// Return at once from the function if a call fails.
#define TRY(call) \
  if (int status = (call)) return status

// Each row's sum, or null if something fails.
float* row_sums(xpu::Context* ctx, const float* x, int rows, int columns) {
  xpu::ctx_guard guard(ctx);
  float* sums = guard.alloc_l3_or_gm<float>(rows);
  if (!sums || xpu::reduce_sum(ctx, x, sums, {rows, columns}, {1})) return nullptr;
  return sums;
}

// y = x, less the mean of its row.
int centre(xpu::Context* ctx, const float* x, float* y, int rows, int columns) {
  float* means = row_sums(ctx, x, rows, columns);
  if (!means) return xpu::RUNTIME_ERROR;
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
  TRY(xpu::scale(ctx, spreads, spreads, rows, true, 1.0f / rows, epsilon));
  return xpu::sqrt(ctx, spreads, spreads, rows);
}

// x and y have the shape (rows, columns). gain has a value for each column, or is null for none.
int layer_norm(xpu::Context* ctx, const float* x, const float* gain, float* y, int rows,
               int columns, float epsilon) {
  xpu::ctx_guard guard(ctx);
  float* spreads = guard.alloc_l3_or_gm<float>(rows);
  if (!spreads) return xpu::NO_ENOUGH_WORKSPACE;
  float* centred;
  TRY(xpu_malloc(reinterpret_cast<void**>(&centred), rows * columns));
  TRY(centre(ctx, x, centred, rows, columns));
  TRY(measure(ctx, centred, spreads, rows, columns, epsilon));
  TRY(xpu::broadcast_div(ctx, centred, spreads, y, {rows, columns}, {rows, 1}));
  if (!gain) return xpu::SUCCESS;
  TRY(xpu::broadcast_mul(ctx, y, gain, y, {rows, columns}, {1, columns}));
  TRY(xpu_wait(ctx->xpu_stream));
  return xpu_free(centred);
}
