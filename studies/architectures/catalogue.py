"""The architectures by name, and the sizes that each takes."""

from collections.abc import Callable
from functools import partial

import onnx

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument
from xpusim.studies.architectures.convnets import (
    densenet,
    mobilenet_v1,
    mobilenet_v2,
    mobilenet_v3,
    resnet,
    vgg,
)
from xpusim.studies.architectures.graph import OnnxWriter, Symbol
from xpusim.studies.architectures.language_models import (
    BERT_POSITIONS,
    DECODER_POSITIONS,
    bert,
    gpt2,
    opt,
)
from xpusim.studies.architectures.llama import llama
from xpusim.studies.architectures.vision_transformers import convnext, swin, vit

_IMAGES = range(32, 4097)
_VGG_IMAGES = range(224, 4097)
_PATCHES = range(16, 4097, 16)
_WINDOWS = range(224, 4097, 224)
_TOKENS = range(1, DECODER_POSITIONS + 1)

_ARCHITECTURES: dict[str, tuple[Callable[[OnnxWriter, int], Symbol], range]] = {
    "resnet18": (partial(resnet, depths=(2, 2, 2, 2)), _IMAGES),
    "resnet34": (partial(resnet, depths=(3, 4, 6, 3)), _IMAGES),
    "resnet50": (partial(resnet, depths=(3, 4, 6, 3), bottleneck=64), _IMAGES),
    "resnet101": (partial(resnet, depths=(3, 4, 23, 3), bottleneck=64), _IMAGES),
    "resnet152": (partial(resnet, depths=(3, 8, 36, 3), bottleneck=64), _IMAGES),
    "resnext50_32x4d": (partial(resnet, depths=(3, 4, 6, 3), bottleneck=128, groups=32), _IMAGES),
    "wide_resnet50_2": (partial(resnet, depths=(3, 4, 6, 3), bottleneck=128), _IMAGES),
    "vgg16": (partial(vgg, depths=(2, 2, 3, 3, 3)), _VGG_IMAGES),
    "vgg19": (partial(vgg, depths=(2, 2, 4, 4, 4)), _VGG_IMAGES),
    "densenet121": (partial(densenet, depths=(6, 12, 24, 16)), _IMAGES),
    "mobilenetv1_100": (mobilenet_v1, _IMAGES),
    "mobilenetv2_100": (mobilenet_v2, _IMAGES),
    "mobilenetv3_large_100": (mobilenet_v3, _IMAGES),
    "convnext_tiny": (partial(convnext, depths=(3, 3, 9, 3), width=96), _IMAGES),
    "vit_small_patch16_224": (partial(vit, layers=12, width=384, heads=6), _PATCHES),
    "vit_base_patch16_224": (partial(vit, layers=12, width=768, heads=12), _PATCHES),
    "vit_large_patch16_224": (partial(vit, layers=24, width=1024, heads=16), _PATCHES),
    "swin_tiny_patch4_window7_224": (partial(swin, depths=(2, 2, 6, 2), width=96), _WINDOWS),
    "bert_large": (partial(bert, layers=24, width=1024, heads=16), range(1, BERT_POSITIONS + 1)),
    # NeuSight's "XL" is wider than the GPT-3 paper's.
    "gpt3_xl": (partial(gpt2, layers=24, width=3072, heads=24), _TOKENS),
    "gpt3_2.7b": (partial(gpt2, layers=32, width=2560, heads=32), _TOKENS),
    "opt_1.3b": (partial(opt, layers=24, width=2048, heads=32), _TOKENS),
    "llama_7b": (
        partial(llama, layers=32, width=4096, heads=32, hidden=11008),
        range(1, 2**17 + 1),
    ),
}
NAMES = tuple(_ARCHITECTURES)


def build(name: str, batch: int | str, size: int, *, seed: int | None = None) -> onnx.ModelProto:
    """A model from `input` [batch, 3, size, size] or `input_ids` [batch, size] to `logits`.

    A `batch` that is a string is a symbolic dimension. Without a seed the weights are external
    data in a file that does not exist, which is enough for an estimate. With one they are random,
    and scaled so that activations stay of order 1.
    """
    if name not in _ARCHITECTURES:
        raise InvalidArgument(f"No architecture is called '{name}'. {suggest(name, NAMES)}")
    write, sizes = _ARCHITECTURES[name]
    if size not in sizes:
        steps = f" in steps of {sizes.step}" if sizes.step > 1 else ""
        raise InvalidArgument(
            f"{name} takes a size from {sizes[0]} to {sizes[-1]}{steps}, not {size}."
        )
    if not (batch if isinstance(batch, str) else batch > 0):
        raise InvalidArgument(f"The batch is {batch!r}; give a number from 1 up, or a name.")
    graph = OnnxWriter(batch)
    return graph.model(name, write(graph, size), seed)
