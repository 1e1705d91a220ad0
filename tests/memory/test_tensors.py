"""Buffers and tensors on a device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xpusim.devices import InvalidArgument, PreconditionNotMet, ResourceExhausted, create
from xpusim.memory import Layout, SelectedRows, Tensor, float32


@pytest.fixture
def ctx():
    return create("kunlun-r200", {"gm.size": "10 KiB"})


def test_out_of_memory_names_the_request_the_holes_and_the_owners(ctx):
    held = {name: ctx.empty(kib * 256, name=name) for name, kib in [("a", 2), ("b", 4), ("c", 3)]}
    del held["a"]
    message = (
        r"'d' asked for 2.5 KiB; 3 KiB of 10 KiB is free.*largest hole is 2 KiB"
        r".*'b' 4 KiB, 'c' 3 KiB"
    )
    with pytest.raises(ResourceExhausted, match=message):
        ctx.empty(640, name="d")


def test_memory_is_reused_once_the_last_view_has_gone(ctx):
    view = ctx.empty(16).reshape((4, 4))
    address = view.buffer.address
    assert ctx.empty(16).buffer.address == address + 64
    del view
    assert ctx.empty(16).buffer.address == address


def test_offsets_views_and_reinterpretation(ctx):
    buffer = ctx.to_device(np.arange(12, dtype=np.float32)).buffer
    assert ((buffer + 5).address, (buffer + 5).size) == (buffer.address + 20, 7)
    assert (buffer + 11 - 2).numpy().tolist() == [9, 10, 11]
    assert (buffer + 1).view((2, 2), strides=(1, 4)).numpy().tolist() == [[1, 5], [2, 6]]
    with ctx.allow("type-mismatch"):
        bits = (buffer + 1).reinterpret("uint32").view(2).numpy()
    assert bits.tolist() == [0x3F800000, 0x40000000]
    assert (buffer.reinterpret("int16") + 3).address == buffer.address + 6


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)])
def test_zero_dimensional_and_empty_tensors_keep_their_shape(ctx, shape):
    values = np.full(shape, 7, np.int16)
    tensor = ctx.to_device(values)
    assert (tensor.initialized, tensor.nbytes) == (True, values.nbytes)
    assert_array_equal(tensor.numpy(), values, strict=True)


def test_an_uninitialised_tensor_has_a_shape_and_no_memory():
    tensor = Tensor.uninitialized((2, 3), float32)
    assert (tensor.initialized, tensor.size) == (False, 6)
    with pytest.raises(PreconditionNotMet, match="no memory"):
        tensor.numpy()


def test_lod_and_selected_rows_must_match_their_tensor(ctx):
    tensor = ctx.to_device(np.ones((3, 2), np.float32))
    assert tensor.with_lod([[0, 2], [0, 1, 3]]).lod == ((0, 2), (0, 1, 3))
    assert SelectedRows([4, 0, 4], 5, tensor).value is tensor
    for lod in ([[0, 2]], [[1, 3]], [[0, 2, 1, 3]], [[0, 3], [0, 1, 3]], [[]]):
        with pytest.raises(InvalidArgument, match="LoD"):
            tensor.with_lod(lod)
    for rows in ([0, 1], [0, 1, 5], [-1, 0, 1]):
        with pytest.raises(InvalidArgument, match="row"):
            SelectedRows(rows, 5, tensor)


@pytest.mark.parametrize(("channels", "block"), [(3, 8), (8, 8), (17, 16)])
def test_blocked_storage_pads_channels_and_keeps_them_innermost(channels, block):
    values = np.arange(1, 12 * channels + 1, dtype=np.float32).reshape(2, channels, 2, 3)
    stored = np.zeros((2, -(-channels // block), 2, 3, block), np.float32)
    for n, c, h, w in np.ndindex(values.shape):
        stored[n, c // block, h, w, c % block] = values[n, c, h, w]
    tensor = create("xeon-8380").to_device(values, f"nChw{block}c")
    assert tensor.layout is Layout.ONEDNN
    assert_array_equal(tensor.buffer.numpy(), stored.ravel())
    assert_array_equal(tensor.numpy(), values)
