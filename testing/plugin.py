"""The pytest plug-in: device fixtures that fail a test on any error finding or blown budget."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from xpusim.devices import CPUContext, GPUContext, XPUContext

_CONTEXTS = pytest.StashKey[list[Any]]()
_PASSED = pytest.StashKey[bool]()


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "xpusim_allow(*kinds): leave these kinds of finding unreported",
        "xpusim_budget(latency=, traffic=, peak=): budgets for each of the test's devices",
    ):
        config.addinivalue_line("markers", marker)


@pytest.fixture
def make_device(request: pytest.FixtureRequest) -> Generator[Callable[..., Any], None, None]:
    """`devices.create`, with the context's findings and budgets checked when the test ends."""
    from xpusim.devices import create

    contexts = request.node.stash.setdefault(_CONTEXTS, [])
    allowed = [kind for mark in request.node.iter_markers("xpusim_allow") for kind in mark.args]
    with ExitStack() as stack:

        def make(*args: Any, **options: Any) -> Any:
            ctx = create(*args, **options)
            stack.enter_context(ctx.allow(*allowed))
            contexts.append(ctx)
            return ctx

        yield make
        del request.node.stash[_CONTEXTS]
        # Only now have the fixtures that use the device freed their memory.
        for ctx in contexts if request.node.stash.get(_PASSED, False) else ():
            with ctx.checks.collecting():
                ctx.checks.finish()
            _fail_on_errors(ctx)


def _fail_on_errors(ctx: Any) -> None:
    if errors := ctx.checks.errors:
        pytest.fail("\n".join(map(str, errors)), pytrace=False)


def _device_fixture(name: str, usual: str) -> Any:
    @pytest.fixture(name=name)
    def fixture(
        make_device: Callable[..., Any], request: pytest.FixtureRequest
    ) -> "XPUContext | GPUContext | CPUContext":
        """A context on a new device; indirect parametrisation names another."""
        ctx: XPUContext | GPUContext | CPUContext = make_device(getattr(request, "param", usual))
        return ctx

    return fixture


xpu = _device_fixture("xpu", "kunlun-r200")
gpu = _device_fixture("gpu", "a100-sxm4-80g")
cpu = _device_fixture("cpu", "xeon-8380")


@pytest.fixture(params=["kunlun-k200", "kunlun-r200", "kunlun-p800"])
def each_xpu(make_device: Callable[..., Any], request: pytest.FixtureRequest) -> Any:
    """Runs the test once on each Kunlun generation."""
    return make_device(request.param)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield
    contexts = item.stash.get(_CONTEXTS, [])
    budgets = [mark.kwargs for mark in item.iter_markers("xpusim_budget")]
    if budgets and not contexts:
        pytest.fail("xpusim_budget has nothing to measure; use a device fixture.", pytrace=False)
    for ctx in contexts:
        _fail_on_errors(ctx)
        for budget in budgets:
            from xpusim.testing.budgets import assert_budget

            assert_budget(ctx, **budget)
    item.stash[_PASSED] = True
