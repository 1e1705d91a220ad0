"""Prefill, then decode with a key-value cache: python examples/kv_cache/generate.py [DEVICE]"""

import sys
import tempfile
from pathlib import Path

import decoder
import numpy as np

from xpusim import runner


def generate(path: Path, device: str, prompt: list[int], count: int) -> list[int]:
    model = runner.Model(path, device, what_if=False)
    empty = np.zeros((1, decoder.HEADS, 0, decoder.HEAD_DIM), np.float32)
    names = [f"{kind}_{layer}" for layer in range(decoder.LAYERS) for kind in ("key", "value")]
    cache = {f"past_{name}": empty for name in names}
    tokens, new = list(prompt), prompt
    for step in range(count):
        result = model.run({"input_ids": np.array([new]), **cache})
        cache = {f"past_{name}": result.outputs[f"present_{name}"] for name in names}
        print(
            f"{'decode ' if step else 'prefill'} {len(new):3} tokens in "
            f"{result.report.latency_us:6.1f} us; the cache holds "
            f"{sum(each.nbytes for each in cache.values()):,} bytes"
        )
        new = [int(result.outputs["logits"][0, -1].argmax())]
        tokens += new
    return tokens


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "decoder.onnx"
        decoder.write(file)
        device = sys.argv[1] if len(sys.argv) > 1 else "kunlun-r200"
        print("generated", generate(file, device, list(range(1, 129)), 4)[128:])
