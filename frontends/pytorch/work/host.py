"""The kinds of call whose time on the host differs, as the software stack names them."""

from xpusim.frontends.pytorch.work.products import FACTORS

_KINDS = {
    **dict.fromkeys(("empty", "empty_strided", "resize", "set"), "allocation"),
    **dict.fromkeys(FACTORS, "matmul"),
    **dict.fromkeys(("native_batch_norm", "native_batch_norm_backward"), "batch_norm"),
    "convolution": "conv2d",
    "convolution_backward": "conv2d_backward",
}


def host_work(operator: str) -> str:
    return _KINDS.get(operator, "other")
