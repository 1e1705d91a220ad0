"""An ordinary training script: a small transformer learns to copy its input."""

import argparse
import time

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--tokens", type=int, default=64)
parser.add_argument("--steps", type=int, default=5)
options = parser.parse_args()

VOCABULARY, width = 1024, options.width
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, dropout=0, batch_first=True)
model = nn.Sequential(
    nn.Embedding(VOCABULARY, width),
    nn.TransformerEncoder(layer, options.layers),
    nn.Linear(width, VOCABULARY),
).to("cuda")
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
text = torch.randint(VOCABULARY, (options.batch, options.tokens)).to("cuda")

for step in range(options.steps):
    start = time.perf_counter()
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(text).flatten(0, 1), text.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.2f}, {1000 * (time.perf_counter() - start):.2f} ms")
