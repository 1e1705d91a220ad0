"""The bytes read and written at each memory level, against calculations by hand."""

import numpy as np
import pytest


def traffic(result):
    levels = {k: (v.read_bytes, v.written_bytes) for k, v in result.report.memory.items()}
    return {name: moved for name, moved in levels.items() if any(moved)}


@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 4), (np.float16, 2)])
def test_unfold_grad(run, noise, dtype, width):
    x, out_grad = noise((2, 3, 8, 8), dtype), noise((2, 27, 36), dtype)
    columns, image = 2 * 27 * 36 * width, 2 * 3 * 8 * 8 * width
    # The transpose takes out_grad to scratch, and col2im scratch to x_grad. x is never read.
    fits, spills = (
        run("unfold_grad", "kunlun-r200", spec, x=x, out_grad=out_grad, kernel_sizes=[3, 3])
        for spec in (None, {"l3.size": 0})
    )
    assert traffic(fits) == {"gm": (columns, image), "l3": (columns, columns)}
    assert traffic(spills) == {"gm": (2 * columns, columns + image)}


def test_conv2d_fusion(run, noise):
    shapes = {"x": (1, 8, 8, 16), "filter": (32, 3, 3, 16), "bias": (32,)}
    inputs = {k: noise(v, np.float16) for k, v in (shapes | {"residual": (1, 8, 8, 32)}).items()}
    x, filter, bias, output = 64 * 16 * 2, 32 * 9 * 16 * 2, 32 * 2, 64 * 32 * 2
    # A 64x32 output is one block of any tile. It asks L2 for x once for each of the nine taps,
    # and only the first time misses. The residual is as large as the output.
    assert traffic(run("conv2d_fusion", "t4", paddings=[1, 1], **inputs)) == {
        "l2": (9 * x + filter + bias + output, output),
        "gm": (x + filter + bias + output, output),
    }


def test_xpu_conv2d(run, noise):
    shapes = {"input": (1, 8, 6, 6), "filter": (4, 8, 3, 3), "bias": (4,), "branch": (1, 4, 4, 4)}
    inputs = {name: noise(shape) for name, shape in shapes.items()}
    x, filter, bias, output, maximum = 8 * 36 * 4, 4 * 8 * 9 * 2, 4 * 4, 4 * 16 * 4, 6 * 4
    # 16 pixels by 4 filters fit one engine, which reads x, the int16 filter and its max, the bias
    # and the branch once. Quantising the filter is preparation, and is not counted.
    read, written = x + filter + maximum + bias + output, output + maximum
    chained = run("xpu_conv2d", "kunlun-r200", input_max=np.ones(6, np.float32), **inputs)
    assert traffic(chained) == {"gm": (read + maximum, written)}
    # Without input_max, one more pass over x leaves it in L3.
    alone = run("xpu_conv2d", "kunlun-r200", **inputs)
    assert traffic(alone) == {"gm": (read + x, written), "l3": (maximum, maximum)}


@pytest.mark.parametrize(("data_format", "transposes"), [("NCHW", 0), ("NHWC", 3)])
@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 4), (np.float64, 8)])
def test_lrn(run, noise, data_format, transposes, dtype, width):
    tensor = 2 * 6 * 4 * 5 * width
    # Fill, square, band sum, power and product read 0, 1, 2, 1 and 2 tensors and write one each.
    moved = ((6 + transposes) * tensor, (5 + transposes) * tensor)
    result = run("lrn", "xeon-8380", x=noise((2, 6, 4, 5), dtype), data_format=data_format)
    # The cache keeps it all. Only x is fetched, and each buffer is written back once: the squares,
    # both outputs, and one more for each transpose.
    assert traffic(result) == {"llc": moved, "gm": (tensor, (3 + transposes) * tensor)}


@pytest.mark.parametrize(
    ("device", "source", "levels", "stored_channels"),
    [
        ("kunlun-r200", "NCHW", ["gm"], 3),
        ("t4", "NCHW", ["l2", "gm"], 3),
        ("xeon-8380", "NCHW", ["llc", "gm"], 3),
        ("xeon-8380", "nChw8c", ["llc", "gm"], 8),
        ("xeon-8380", "nChw16c", ["llc", "gm"], 16),
    ],
)
def test_transfer_layout(run, noise, device, source, levels, stored_channels):
    x, channel = noise((2, 3, 4, 5)), 2 * 4 * 5 * 4
    result = run("transfer_layout", device, layouts={"x": source}, x=x, dst_layout="NHWC")
    assert traffic(result) == dict.fromkeys(levels, (stored_channels * channel, 3 * channel))
