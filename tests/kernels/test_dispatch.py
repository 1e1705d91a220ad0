"""Finding a kernel, and the transforms and copies put around it."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpusim.devices import AlreadyExists, InvalidArgument, NotFound, create
from xpusim.kernels import Backend, call, lrn, register
from xpusim.reports import summarize
from xpusim.sim.work import Streaming

XPU, GPU, CPU = "kunlun-r200", "t4", "xeon-8380"
X = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
LOOKUP_ORDER = [(b, layout) for b in ("gpudnn", "gpu", "cpu") for layout in ("NCHW", "ANY")]


def probe(ran, backend, layout="ANY", dtype="float32", **options):
    """Register a kernel called `probe` that records its key when it runs."""

    @register("probe", Backend(backend), dtypes=[dtype], layout=layout, **options)
    def kernel(ctx, x):
        ran.append((backend, layout))
        return x


def register_axpy(backend, **options):
    @register("axpy", backend, dtypes=["float32"], **options)
    def axpy(ctx, x, y, *, a: float = 1.0):
        out = ctx.empty(x.shape, x.dtype, x.layout)
        ctx.submit(
            "axpy",
            reads={"x": x, "y": y},
            writes={"out": out},
            work=Streaming(x.size, x.dtype, ops=2),
            compute=lambda x, y, out: np.copyto(out, a * x + y),
        )
        return out

    return axpy


def launches(ctx):
    return [launch.name for launch in summarize(ctx).launches]


@pytest.mark.parametrize("step", [1, -1], ids=["registered first", "registered last"])
@pytest.mark.parametrize("best", range(len(LOOKUP_ORDER)))
def test_lookup_order(best, step):
    ctx, ran = create(GPU), []
    for key in [*LOOKUP_ORDER[best:], ("xpu", "NCHW")][::step]:
        probe(ran, *key)
    assert_array_equal(call(ctx, "probe", ctx.to_device(X)).numpy(), X)
    assert ran == [LOOKUP_ORDER[best]]


def test_a_missing_type_changes_the_backend_but_never_the_type():
    ctx, ran = create(XPU), []
    probe(ran, "xpu")
    probe(ran, "cpu", dtype="float64")
    for dtype in (np.float32, np.float64):
        call(ctx, "probe", ctx.to_device(X.astype(dtype)))
    assert ran == [("xpu", "ANY"), ("cpu", "ANY")]
    with pytest.raises(NotFound, match=r"no kernel for float16.*x\.astype\(np\.float32\)"):
        call(ctx, "probe", ctx.to_device(X.astype(np.float16)))


@pytest.mark.parametrize(
    ("alias", "name", "device", "image"),
    [
        ("conv2d_fusion_cutlass", "conv2d_fusion", GPU, "x"),
        ("__xpu__conv2d", "xpu_conv2d", XPU, "input"),
    ],
)
def test_paddles_names_are_aliases(run, alias, name, device, image):
    one = np.ones((1, 1, 1, 1), np.float32)
    result = run(alias, device, **{image: 2 * one}, filter=3 * one, bias=one.ravel())
    assert result.outputs["output"].item() == pytest.approx(7)
    assert {launch.operator for launch in result.report.launches} == {name}


@pytest.mark.parametrize("device", [XPU, GPU])
def test_cpu_fallback_pays_for_its_copies(device):
    ctx, host = create(device), create(CPU)
    out, mid = lrn(ctx, ctx.to_device(X))
    lrn(host, host.to_device(X))
    assert_allclose([out.numpy(), mid.numpy()], naive.lrn(X), 1e-6)
    assert (out.buffer.level, mid.buffer.level) == ("gm", "gm")
    assert launches(ctx) == ["copy_to_host", *launches(host), "copy_to_device", "copy_to_device"]
    report = summarize(ctx)
    assert (report.memory["gm"].read_bytes, report.memory["gm"].written_bytes) == (480, 2 * 480)
    assert report.latency_us > summarize(host).latency_us + 3e6 * ctx.spec.link.latency
    assert any("fell back to the host CPU" in note for note in report.notes)


def test_fallback_can_be_refused():
    ctx = create(XPU)
    ctx.cpu_fallback = False
    with pytest.raises(NotFound, match="lrn has no XPU kernel"):
        lrn(ctx, ctx.to_device(X))


@pytest.mark.parametrize("cpu_fallback", [True, False])
def test_a_blacklisted_operator_runs_on_the_host(cpu_fallback):
    ctx, ran = create(XPU), []
    probe(ran, "xpu")
    probe(ran, "cpu")
    ctx.cpu_fallback, ctx.blacklist = cpu_fallback, {"probe"}
    call(ctx, "probe", ctx.to_device(X))
    assert ran == [("cpu", "ANY")]


def test_a_users_kernel_is_called_and_costed_like_any_other(run):
    register_axpy(Backend.XPU, outputs=["total"], aliases=["saxpy"])
    result = run("saxpy", XPU, x=X, y=X, a=2)
    assert_array_equal(result.outputs["total"], 3 * X)
    [launch] = result.report.launches
    assert (launch.operator, launch.operations) == ("axpy", {"cluster": 2 * 120})
    assert (launch.traffic["gm"].read_bytes, launch.traffic["gm"].written_bytes) == (960, 480)


def test_inputs_are_converted_in_the_order_layout_type_device():
    ctx, axpy = create(GPU), register_axpy(Backend.CPU, layout="NHWC", cast_inputs=True)
    nhwc = X.transpose(0, 2, 3, 1)
    out = axpy(ctx, ctx.to_device(nhwc, "NHWC"), ctx.to_device(np.float16(X), "NCHW"))
    assert_array_equal(out.numpy(), 2 * nhwc, strict=True)
    for_x, for_y = ["copy_to_host"], ["transpose", "cast", "copy_to_host"]
    assert launches(ctx) == [*for_x, *for_y, "axpy", "copy_to_device"]
    note = "axpy: 'y' was converted from NCHW to NHWC, and from float16 to float32."
    assert note in summarize(ctx).notes


def test_nothing_is_converted_for_any_layout_or_without_opting_in_to_casts():
    ctx, axpy = create(GPU), register_axpy(Backend.GPU)
    axpy(ctx, ctx.to_device(X, "NHWC"), ctx.to_device(np.float16(X), "NCHW"))
    assert (launches(ctx), summarize(ctx).notes) == (["axpy"], [])


def test_an_nchw_image_is_transposed_for_an_nhwc_convolution(run, noise):
    rest = {"filter": noise((4, 2, 2, 3)), "bias": noise((4,))}
    result = run("conv2d_fusion", GPU, layouts={"x": "NCHW"}, x=X, **rest)
    want = naive.conv_nhwc(X.transpose(0, 2, 3, 1), **rest)
    assert_allclose(result.outputs["output"], want, atol=1e-4)
    assert [launch.name for launch in result.report.launches] == ["transpose", "conv2d_general"]


def test_a_blocked_tensor_is_reordered_for_a_plain_kernel():
    ctx = create(CPU)
    out, _ = lrn(ctx, ctx.to_device(X, "nChw8c"))
    assert_allclose(out.numpy(), naive.lrn(X)[0], 1e-6)
    assert launches(ctx)[0] == "reorder"


def test_a_built_in_gives_way_but_a_users_kernel_needs_replace():
    ctx = create(CPU)
    x = ctx.to_device(X)

    def mine(ctx, x):
        return x

    register("lrn", Backend.CPU, dtypes=["float32"])(mine)
    assert lrn(ctx, x) is x
    with pytest.raises(AlreadyExists, match="lrn already has a CPU kernel for float32"):
        register("lrn", Backend.CPU, dtypes=["float32"])(lambda ctx, x: None)
    register("lrn", Backend.CPU, dtypes=["float32"], replace=True)(lambda ctx, x: None)
    assert lrn(ctx, x) is None


def test_running_a_definition_again_replaces_it():
    ctx, old, new = create(CPU), [], []
    probe(old, "cpu")
    probe(new, "cpu")
    call(ctx, "probe", ctx.to_device(X))
    assert (old, new) == ([], [("cpu", "ANY")])


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("lrm", {}, NotFound, "no operator 'lrm'.*lrn"),
        ("unfold", {}, NotFound, "unfold has no CPU kernel"),
        ("lrn", {"alpah": 1}, InvalidArgument, "no attribute 'alpah'.*alpha"),
        ("lrn", {"n": 2.5}, InvalidArgument, "n=2.5 is wrong"),
        ("lrn", {"x": X}, InvalidArgument, "to_device"),
        ("lrn_grad", {}, InvalidArgument, "lacks the input 'out'.*Names found: x"),
        ("transfer_layout", {}, InvalidArgument, "needs the attribute 'dst_layout'"),
    ],
)
def test_bad_calls(name, arguments, error, message):
    ctx = create(CPU)
    with pytest.raises(error, match=message):
        call(ctx, name, **{"x": ctx.to_device(X)} | arguments)


@pytest.mark.parametrize(("listed", "called"), [("probe", "other"), ("other", "probe")])
def test_the_blacklist_covers_aliases(listed, called):
    ctx, ran = create(XPU), []
    probe(ran, "xpu", aliases=["other"])
    probe(ran, "cpu")
    ctx.blacklist.add(listed)
    call(ctx, called, ctx.to_device(X))
    assert ran == [("cpu", "ANY")]


def test_an_alias_cannot_take_over_an_operator():
    with pytest.raises(AlreadyExists, match="alias 'lrn'"):
        probe([], "cpu", aliases=["lrn"])
