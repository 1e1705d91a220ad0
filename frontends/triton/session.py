"""Putting the virtual card behind Triton, and taking it away. Importing this imports Triton."""

from collections.abc import Callable
from functools import partial
from typing import Any

import triton.testing
from triton import knobs
from triton.compiler import compiler
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from xpusim.configs import XPUSpec
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.triton import kunlun
from xpusim.frontends.triton.driver import Driver
from xpusim.frontends.triton.tuning import Tuning

# Scripts divide by it. A Kunlun card's is not known.
_ASSUMED_REGISTERS = 32
_INTERPRETED = (
    "TRITON_INTERPRET is set, so Triton's own interpreter runs the kernels, and they are neither "
    "checked nor costed. Unset it."
)


def install(patches: Patches, card: Card) -> None:
    driver, is_kunlun = Driver(card), isinstance(card.spec, XPUSpec)
    patches.set(triton.runtime.driver, _active=driver, _default=driver)
    patches.enter_context(knobs.compilation.scope())
    knobs.compilation.disable_line_info = knobs.compilation.store_binary_only = False
    if knobs.runtime.interpret:
        card.note(_INTERPRETED)
    if is_kunlun:
        kunlun.install(patches)
    patches.wrap(compiler.ASTSource, "hash", _hash_with_file)
    patches.set(compiler.CompiledKernel, _init_handles=lambda compiled: _load(driver, compiled))
    patches.set(compiler.CompiledKernel, run=property(partial(_launcher, driver)))
    patches.callback(compiler.max_shared_mem.cache_clear)
    _forget_on_exit(patches, driver, is_kunlun)
    # Scripts import these by name, perhaps before the card came.
    for name, function in vars(triton.testing).items():
        if name.startswith("do_bench"):
            patches.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = (_warm if "cudagraph" in name else _cold).__code__


def _forget_on_exit(patches: Patches, driver: Driver, is_kunlun: bool) -> None:
    """Triton keeps what it has compiled and tuned by the device's number, which every card has."""
    used: set[Any] = set()
    searches: dict[Any, tuple[object, Tuning]] = {}

    def run(original: Callable[..., Any], function: Any, *args: Any, **options: Any) -> Any:
        if function not in used:
            used.add(function)
            function.device_caches.clear()
            patches.callback(function.device_caches.clear)
        for name in filter(kunlun.OPTIONS.fullmatch, list(options)) if is_kunlun else ():
            if name not in function.arg_names:
                del options[name]
        return original(function, *args, **options)

    def bench(original: Callable[..., Any], tuner: Any, *args: Any, **options: Any) -> Any:
        if tuner not in searches and isinstance(tuner.cache, dict):
            patches.callback(tuner.cache.clear)
        # The tuner makes this dictionary anew for each call, and so for each search.
        if tuner not in searches or searches[tuner][0] is not tuner.nargs:
            searches[tuner] = tuner.nargs, Tuning(driver.card, tuner)
        outer, driver.thread.tuning = driver.thread.tuning, searches[tuner][1]
        try:
            return original(tuner, *args, **options)
        finally:
            driver.thread.tuning = outer

    def without_disk_cache(tuner: Any, key: Any, configs: Any, search: Callable[[], None]) -> bool:
        """Its timings would pass for those of any card of this architecture, even a real one."""
        search()
        return False

    patches.wrap(JITFunction, "run", run)
    patches.wrap(Autotuner, "_bench", bench)
    patches.set(Autotuner, check_disk_cache=without_disk_cache)


def _hash_with_file(original: Callable[[Any], str], source: Any) -> str:
    """Triton's cache would give a copy of a file the first one's name in its lines."""
    return f"{original(source)}-{source.fn.fn.__code__.co_filename}"


def _load(driver: Driver, compiled: Any) -> None:
    answers = driver.load(compiled).answers
    compiled.n_regs = answers.registers or _ASSUMED_REGISTERS
    compiled.n_spills, compiled.n_max_threads = answers.stack_bytes // 4, 1024


def _launcher(driver: Driver, compiled: Any) -> Callable[..., None]:
    def run(x: int, y: int, z: int, stream: int, _: Any, __: Any, *rest: Any) -> None:
        metadata, before, after, *arguments = rest
        if before is not None:
            before(metadata)
        driver.launch(compiled, (x, y, z), stream, arguments)
        if after is not None:
            after(metadata)

    _load(driver, compiled)
    return run


# The code of these two runs among the globals of `triton.testing`, so it imports what it needs.


def _cold(
    fn: Any,
    warmup: Any = None,
    rep: Any = None,
    grad_to_none: Any = None,
    quantiles: Any = None,
    return_mode: Any = None,
) -> Any:
    from triton import runtime, testing

    time = runtime.driver.active.milliseconds(fn, grad_to_none, is_cold=True)
    return testing._summarize_statistics([time], quantiles, return_mode)


def _warm(
    fn: Any,
    rep: Any = None,
    grad_to_none: Any = None,
    quantiles: Any = None,
    return_mode: Any = None,
) -> Any:
    from triton import runtime, testing

    time = runtime.driver.active.milliseconds(fn, grad_to_none, is_cold=False)
    return testing._summarize_statistics([time], quantiles, return_mode)
