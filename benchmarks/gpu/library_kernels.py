"""PyTorch's own kernels: passes over memory, products, convolutions, pooling, attention, copies."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from timing import Row, allow_tf32, draw, graph_us, host_us, tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# Each operator, and how many shapes of it to time.
PASSES: dict[str, tuple[Callable[..., object], int]] = {
    "add": (torch.add, 30),
    "mul": (torch.mul, 24),
    "relu": (torch.relu, 24),
    "gelu": (functional.gelu, 24),
    "silu": (functional.silu, 24),
    "sigmoid": (torch.sigmoid, 24),
    "exp": (torch.exp, 24),
    "tanh": (torch.tanh, 24),
    "softmax": (lambda x: x.softmax(1), 60),
    "layer_norm": (lambda x: functional.layer_norm(x, x.shape[1:]), 60),
    "rms_norm": (lambda x: functional.rms_norm(x, x.shape[1:]), 60),
    "transpose": (lambda x: x.t().contiguous(), 70),
    "sum": (lambda x: x.sum(1), 70),
    "max": (lambda x: x.amax(1), 40),
    "argmax": (lambda x: x.argmax(1), 40),
    "cumsum": (lambda x: x.cumsum(1), 80),
    "sort": (lambda x: x.sort(1, descending=True), 110),
    "topk_8": (lambda x: x.topk(8, 1), 50),
    "topk_256": (lambda x: x.topk(256, 1), 40),
    "sum_columns": (lambda x: x.sum(0), 70),
    "cumsum_columns": (lambda x: x.cumsum(0), 60),
    "softmax_columns": (lambda x: x.softmax(0), 50),
    "sort_columns": (lambda x: x.sort(0, descending=True), 40),
}
_ORDERING = ("sum", "cumsum", "sort", "topk_8", "topk_256")


def memory_bound(rng: random.Random) -> Iterator[Row]:
    for op, (call, count) in PASSES.items():
        operands = 2 if op in ("add", "mul") else 1
        least = int(op.removeprefix("topk_")) if op.startswith("topk") else 8
        for index in range(count):
            dtype = ("float32", "float16")[index % 2]
            elements = draw(rng, 2**13, 2**26 if "sort" in op else 2**28)
            longest = 2**22 if op in _ORDERING else 2**17
            cols = draw(rng, least, min(elements, longest), rng.choice((1, 8, 8, 64)))
            rows = max(2, elements // cols)
            if op in _ORDERING and index % 7 == 0:
                rows, cols = 1, elements
            if op.endswith("_columns"):
                rows, cols = cols, rows if index % 4 < 2 else -(-rows // 8) * 8
            latency = graph_us(call, partial(_tensors, dtype, *[(rows, cols)] * operands))
            yield {"dtype": dtype, "op": op, "rows": rows, "cols": cols, "latency_us": latency}


def gemm(rng: random.Random) -> Iterator[Row]:
    counts = {"float16": 200, "bfloat16": 40, "tf32": 90, "float32": 70, "float64": 50, "int8": 50}
    for dtype, count in counts.items():
        allow_tf32(dtype == "tf32")
        for index in range(count):
            ragged = index % 3 == 0 and dtype != "int8"
            batch = draw(rng, 2, 512) if index % 4 == 1 and dtype != "int8" else 1
            most = 1024 if batch > 1 else 8192 if dtype in ("float32", "float64") else 16384
            m = draw(rng, 32, most, 16) if dtype == "int8" else draw(rng, 1, most)
            n, k = (draw(rng, 16, most, 1 if ragged else 16) for _ in range(2))
            n = rng.choice((1, 2, 4, 10)) if ragged and index % 15 == 0 else n
            trans_b = dtype == "int8" or rng.random() < 0.5
            multiply = torch._int_mm if dtype == "int8" else torch.matmul
            lead = (batch,) if batch > 1 else ()
            make = partial(
                _tensors, dtype, (*lead, m, k), (*lead, *((n, k) if trans_b else (k, n)))
            )
            latency = graph_us(lambda a, b, t=trans_b, f=multiply: f(a, b.mT if t else b), make)
            shape = {"batch": batch, "m": m, "n": n, "k": k, "trans_a": 0, "trans_b": int(trans_b)}
            yield {"dtype": dtype, **shape, "latency_us": latency}
    allow_tf32(False)


def _convolutions(rng: random.Random, counts: dict[str, int]) -> Iterator[tuple[str, Row]]:
    """Layers like those of image networks; every third is depthwise or grouped."""
    for dtype, count in counts.items():
        allow_tf32(dtype == "tf32")
        for index in range(count):
            size = rng.choice((7, 14, 28, 56, 112))
            c, k = (draw(rng, 16, 14336 // size, 1 if index % 10 == 1 else 16) for _ in range(2))
            r, groups = rng.choice((1, 1, 3, 3, 3, 5)), 1
            if index % 3 == 0:
                r, k = rng.choice((3, 3, 5, 7)), c
                groups = c if index % 12 else c // rng.choice((4, 8, 16))
            if index % 20 == 2:
                size, c, k, r = 224, 3, rng.choice((32, 64, 96)), rng.choice((3, 7))
            stride = 2 if rng.random() < 0.25 or c == 3 else 1
            shape = {"n": draw(rng, 1, 192), "c": c, "h": size, "w": size, "k": k, "r": r, "s": r}
            window = {"pad_h": r // 2, "pad_w": r // 2, "stride_h": stride, "stride_w": stride}
            yield dtype, shape | window | {"groups": groups}
    allow_tf32(False)


def _image(dtype: str, *shape: int) -> torch.Tensor:
    """NCHW in float32 and NHWC otherwise, as in the published tables."""
    layout = torch.contiguous_format if dtype == "float32" else torch.channels_last
    return tensor(dtype, *shape).contiguous(memory_format=layout)


def _layer(dtype: str, row: Row, with_gradient: bool = False) -> list[torch.Tensor]:
    n, c, h, k, r, stride, groups = (row[key] for key in (*"nchkr", "stride_h", "groups"))
    side = (h - 1) // stride + 1
    shapes = [(n, c, h, h), (k, c // groups, r, r), (n, k, side, side)]
    return [_image(dtype, *shape) for shape in shapes[: 2 + with_gradient]]


def conv2d(rng: random.Random) -> Iterator[Row]:
    torch.backends.cudnn.benchmark = True
    for dtype, row in _convolutions(rng, {"float16": 150, "float32": 75, "tf32": 60}):
        call = partial(
            functional.conv2d, stride=row["stride_h"], padding=row["pad_h"], groups=row["groups"]
        )
        yield {"dtype": dtype, **row, "latency_us": graph_us(call, partial(_layer, dtype, row))}


def conv2d_backward(rng: random.Random) -> Iterator[Row]:
    torch.backends.cudnn.benchmark = True
    for dtype, row in _convolutions(rng, {"float16": 48, "tf32": 18, "float32": 18}):
        window = [row["stride_h"]] * 2, [row["pad_h"]] * 2, [1, 1], False, [0, 0], row["groups"]
        for name in ("input", "filter"):
            wanted = [name == "input", name == "filter", False]

            def call(x, filters, gradient, window=window, wanted=wanted):
                torch.ops.aten.convolution_backward(gradient, x, filters, None, *window, wanted)

            latency = graph_us(call, partial(_layer, dtype, row, True))
            yield {"dtype": dtype, **row, "gradient": name, "latency_us": latency}


def pool2d(rng: random.Random) -> Iterator[Row]:
    for index in range(132):
        op, dtype = ("max", "avg", "global_avg")[index % 3], ("float32", "float16")[index % 2]
        size = rng.choice((7, 14, 28, 56, 112))
        n, c = draw(rng, 1, 256), draw(rng, 16, 14336 // size, 16)
        r, stride, pad = rng.choice(((2, 2, 0), (3, 2, 1), (3, 1, 1)))
        pool = functional.max_pool2d if op == "max" else functional.avg_pool2d
        call = partial(pool, kernel_size=r, stride=stride, padding=pad)
        if op == "global_avg":
            r, stride, pad = size, 1, 0
            call = partial(functional.adaptive_avg_pool2d, output_size=1)
        latency = graph_us(call, lambda shape=(dtype, n, c, size, size): [_image(*shape)])
        shape = {"n": n, "c": c, "h": size, "w": size, "window": r, "pad": pad, "stride": stride}
        yield {"dtype": dtype, "pooling": op, **shape, "latency_us": latency}


def attention(rng: random.Random) -> Iterator[Row]:
    backends = {"flash_attention": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
    for index in range(48):
        phase = ("prefill", "decode")[index % 2]
        heads, kv_heads = rng.choice(((8, 8), (16, 4), (32, 8), (32, 32), (64, 8)))
        seq, head_dim = draw(rng, 128, 16384, 64), rng.choice((64, 128))
        batch = draw(rng, 1, (2**15 if phase == "prefill" else 2**18) // seq)
        queries = (batch, heads, seq if phase == "prefill" else 1, head_dim)
        make = partial(_tensors, "bfloat16", queries, *[(batch, kv_heads, seq, head_dim)] * 2)
        call = partial(
            functional.scaled_dot_product_attention, is_causal=phase == "prefill", enable_gqa=True
        )
        shape = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "head_dim": head_dim}
        for kernel, backend in backends.items():
            with sdpa_kernel(backend):
                latency = graph_us(call, make)
            software = f"torch-{torch.__version__.partition('+')[0]}"
            labels = {"dtype": "bfloat16", "software": software, "kernel": kernel, "phase": phase}
            yield labels | shape | {"seq": seq, "window": 0, "latency_us": latency}


def copies(_: random.Random) -> Iterator[Row]:
    for nbytes in (4**power for power in range(5, 15)):
        on_card, other = tensor("float32", nbytes // 4), tensor("float32", nbytes // 4)
        calls = max(3, min(200, 2**27 // nbytes))
        cases = [("copy", "copy_", partial(other.copy_, on_card))]
        for memory, mode in product(("pageable", "pinned"), ("blocking", "non-blocking")):
            on_host = torch.ones(nbytes // 4, pin_memory=memory == "pinned")
            variant, queued = f"{memory} {mode}", mode != "blocking"
            cases.append(("host_to_device", variant, partial(on_card.copy_, on_host, queued)))
            cases.append(("device_to_host", variant, partial(on_host.copy_, on_card, queued)))
        for op, variant, call in cases:
            labels = {"dtype": "float32", "op": op, "variant": variant, "cards": 1}
            sizes = {"m": "", "n": "", "k": "", "bytes": nbytes}
            yield labels | sizes | {"latency_us": host_us(call, calls)}


def _tensors(dtype: str, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [tensor(dtype, *shape) for shape in shapes]
