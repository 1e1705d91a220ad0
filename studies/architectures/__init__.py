"""The networks whose latencies were published, as ONNX graphs of the kernels they launch.

There is one node for each kernel of PyTorch's eager mode on a GPU, so nothing is fused or folded.
Two kinds of node launch nothing: a `Reshape`, and any node whose metadata has the key `VIEW`.
The latter stand where PyTorch only changes strides, which ONNX has no way to say. Graphs are in
float32, so the casts of mixed precision are absent.
"""

from xpusim.studies.architectures.catalogue import NAMES, build
from xpusim.studies.architectures.graph import VIEW

__all__ = ["NAMES", "VIEW", "build"]
