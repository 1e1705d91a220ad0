"""What the virtual card does not do: each is refused by name, or done another way with a note."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch.multiprocessing.spawn import ProcessRaisedException

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.support import INSTALL_TRITON
from xpusim.frontends.pytorch.tensors import BACKEND
from xpusim.memory.errors import Unimplemented

_EAGER = (
    "torch.compile ran eagerly, so these are the figures of eager mode. Compiled code fuses "
    "operators, and usually needs less time and less memory."
)
_NO_GRAPHS = "CUDA graphs are not simulated. Switch them off in the script."
_NO_EXTENSIONS = (
    "A CUDA extension ({}) cannot run on a virtual card, as its kernels are compiled for a real "
    "one. Use the library's plain PyTorch path."
)
_HUB_KERNELS = "USE_HUB_KERNELS"
_CUDA_LIBRARY = re.compile(r"lib(cudart|cuda|cublas|nvrtc|c10_cuda|torch_cuda)\w*\.so[.\d]*")
_REAL_CARD = re.compile(
    r"no attribute '_cud\w+'|not linked with support for cuda|not compiled with CUDA"
    r"|no NVIDIA driver|dummy base class \w+|0 active drivers|CUDA_HOME environment variable"
    r"|NVML Shared Library|nvidia-ml-py|resizePrivateUse1Bytes"
)
_FROM_TORCH = (AssertionError, AttributeError, ImportError, OSError, RuntimeError)
_NO_KERNEL = re.compile(rf"Could not run '(\S+)' with arguments from the '(\w*?)(CUDA|{BACKEND})'")


def install(patches: Patches, card: Card) -> None:
    patches.wrap(torch, "compile", partial(_compile, patches, card))
    for module in (torch.cuda, torch.cuda.graphs):
        patches.set(module, make_graphed_callables=partial(_refuse, _NO_GRAPHS))
    patches.set(torch.cuda.CUDAGraph, __new__=partial(_refuse, _NO_GRAPHS))
    pools = (
        "torch.cuda.MemPool and pluggable allocators are not simulated. Use the usual allocator."
    )
    for kind in (torch.cuda.MemPool, torch.cuda.CUDAPluggableAllocator):
        patches.set(kind, __init__=partial(_refuse, pools))
    patches.wrap(torch.ops, "load_library", _load_library)
    patches.wrap(torch.autograd.profiler.profile, "__init__", partial(_profile, card))
    if _HUB_KERNELS not in os.environ:  # or transformers would fetch compiled CUDA kernels
        os.environ[_HUB_KERNELS] = "NO"
        patches.callback(os.environ.pop, _HUB_KERNELS, None)
    from torch.utils import cpp_extension

    patches.wrap(cpp_extension, "load", _load)
    patches.wrap(cpp_extension, "load_inline", _load_inline)


def as_refusal(error: BaseException) -> Unimplemented | None:
    """The feature behind an error that ended a script, if it is one that is not simulated."""
    if isinstance(error, Unimplemented):
        return error
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return Unimplemented(f"Triton is not installed here; run `{INSTALL_TRITON}`.")
    if isinstance(error, ImportError | OSError) and (library := _CUDA_LIBRARY.search(str(error))):
        name = getattr(error, "name", None) or "a library"
        return Unimplemented(_NO_EXTENSIONS.format(f"{name}, which needs {library[0]}"))
    if isinstance(error, NotImplementedError) and (missing := _NO_KERNEL.search(str(error))):
        kind = f"{missing[2]} tensors" if missing[2] else "Operators without a CPU kernel"
        return Unimplemented(f"{kind} are not simulated on the card, and {missing[1]} needs them.")
    if isinstance(error, torch.AcceleratorError) and "invalid device ordinal" in str(error):
        return Unimplemented(
            str(error).partition("\n")[2] + " A second card in one process is not simulated; use "
            "torch.distributed, with --cards."
        )
    if type(error).__name__ == "DistStoreError":
        return Unimplemented(
            "The script waits for another rank to write to a store, and only one rank is run. Use "
            "a collective, such as barrier."
        )
    needs = _REAL_CARD.search(str(error))
    if needs and isinstance(error, ProcessRaisedException):
        return Unimplemented(
            "A process that the script started asked for the card, which only the script's own "
            "process has. Run its work there."
        )
    if needs and isinstance(error, _FROM_TORCH):
        return Unimplemented(
            f"This call needs a real card or its driver, and is not simulated ({needs[0]})."
        )
    return None


def _refuse(message: str, *_: Any, **options: Any) -> NoReturn:
    raise Unimplemented(message)


def _compile(patches: Patches, card: Card, original: Any, model: Any = None, **options: Any) -> Any:
    if _EAGER not in card.notes:
        card.note(_EAGER)
        patches.enter_context(torch.compiler.set_stance("force_eager"))
    return original(model, backend="eager")


def _load(original: Callable[..., Any], name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
    files = [sources] if isinstance(sources, str) else sources
    if kwargs.get("with_cuda") or any(str(each).endswith((".cu", ".cuh")) for each in files):
        raise Unimplemented(_NO_EXTENSIONS.format(name))
    return original(name, sources, *args, **kwargs)


def _load_inline(original: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("with_cuda") or kwargs.get("cuda_sources") or any(args[1:2]):
        raise Unimplemented(_NO_EXTENSIONS.format(name))
    return original(name, *args, **kwargs)


def _load_library(original: Callable[[str], None], path: str) -> None:
    try:
        original(path)
    except OSError as error:
        raise (as_refusal(error.__cause__ or error) or error) from None


def _profile(card: Card, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    card.note("torch.profiler sees only the real host. For the card's launches, use --trace.")
    original(*args, **kwargs | {"use_device": None})
