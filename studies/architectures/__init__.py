"""The networks whose latencies were published, as ONNX graphs of the kernels they launch.

There is one node for each kernel of PyTorch's eager mode on a GPU, so nothing is fused or folded.
Where PyTorch only changes strides, ONNX has to transpose, split or expand, and the `views` pass
makes views of those nodes again. Graphs are in float32, so the casts of mixed precision are absent.
"""

from xpusim.studies.architectures.catalogue import NAMES, build

__all__ = ["NAMES", "build"]
