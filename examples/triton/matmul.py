"""A matrix product whose tile the autotuner chooses, timed against the library's."""

import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, M, N, K, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + i * K + k[None, :], (i < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * N + j, (k[:, None] < K) & (j < N), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + i * N + j, total, (i < M) & (j < N))


TILES = [(32, 32, 32), (64, 64, 32), (128, 128, 32)]
CONFIGS = [triton.Config({"ROWS": m, "COLUMNS": n, "DEPTH": k}) for m, n, k in TILES]
tuned_product = triton.autotune(CONFIGS, key=["M", "N", "K"])(product)


def matmul(a, b, kernel=tuned_product, **options):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=a.dtype, device=a.device)

    def grid(chosen):
        return triton.cdiv(n, chosen["COLUMNS"]), triton.cdiv(m, chosen["ROWS"])

    kernel[grid](a, b, c, m, n, k, **options)
    return c


if __name__ == "__main__":
    a, b = torch.randn(2, 4096, 4096, dtype=torch.float16, device="cuda")
    ours = triton.testing.do_bench(lambda: matmul(a, b))
    theirs = triton.testing.do_bench(lambda: a @ b)
    print(f"{tuned_product.best_config.kwargs}: {ours:.2f} ms; the library takes {theirs:.2f} ms")
