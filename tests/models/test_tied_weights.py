"""A weight is held once, however the model reads it."""

import numpy as np
import onnx
import pytest
from graphs import A100, R200, XEON, Net

from xpusim import runner

DEVICES = [R200, A100, XEON]
WORDS, WIDTH = 256, 64
TABLE_BYTES = WORDS * WIDTH * 4


def tokens(n):
    return n.input(values=np.array([[3, 250, 7]]))


def language_head(n, table):
    return n.MatMul(n.Gather(table, tokens(n)), n.Transpose(table))


def stored_for_the_head(n, table):
    return n.MatMul(n.Gather(n.Transpose(table), n.input(values=np.array([3, 60]))), table)


def several_products(n, table):
    hidden = n.Gemm(n.input(5, WIDTH), table, transB=1)
    hidden = n.MatMul(n.MatMul(hidden, table), n.Transpose(table))
    return n.Gemm(hidden, n.Transpose(table), transB=1)


def on_the_left(n, table):
    return n.MatMul(n.Transpose(table), n.MatMul(table, n.input(WIDTH, 3)))


def reshaped(n, table):
    heads = n.Transpose(n.Reshape(table, [2, WORDS // 2, WIDTH]), perm=[0, 2, 1])
    return n.MatMul(n.Gather(table, tokens(n)), heads)


def by_einsum(n, table):
    return n.Einsum(n.Gather(table, tokens(n)), table, equation="btd,vd->btv")


def cast_twice(n, table):
    half = n.weight(n.noise(WORDS, WIDTH).astype(np.float16))
    rows = n.Gather(n.Cast(half, to=1), tokens(n))
    return n.MatMul(rows, n.Cast(n.Transpose(half), to=1))


def stored_twice(n, _, change=0.0, transposed=True):
    table = n.noise(WORDS, WIDTH)
    copy = table.copy()
    copy[1, 1] += change  # between the elements that an estimate samples
    rows = n.Gather(table, n.input(values=np.array([3, 1, 7])))
    return n.MatMul(rows, copy.T.copy()) if transposed else n.Gemm(rows, copy, transB=1)


def stored_twice_alike(n, _):
    return stored_twice(n, _, transposed=False)


FORMS = [
    *(language_head, stored_for_the_head, several_products, on_the_left, reshaped, by_einsum),
    *(cast_twice, stored_twice, stored_twice_alike),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", DEVICES)
def test_one_copy_is_held(form, device):
    n = Net()
    y = form(n, n.weight(n.noise(WORDS, WIDTH)))
    for precision, nbytes in (("float32", TABLE_BYTES), ("float16", TABLE_BYTES // 2)):
        assert n.estimate(y, device, precision=precision).model.weight_bytes == nbytes
        assert n.check(y, device, precision=precision).model.weight_bytes == nbytes


def test_without_the_pass_each_arrangement_is_a_weight():
    n = Net()
    y = language_head(n, n.weight(n.noise(WORDS, WIDTH)))
    assert n.check(y, A100, no_pass=["tied-weights"]).model.weight_bytes == 2 * TABLE_BYTES


@pytest.mark.parametrize(("form", "copies"), [(language_head, 1.5), (several_products, 0.5)])
def test_xpu_fc_keeps_one_int16_copy(form, copies):
    n = Net()
    report = n.check(form(n, n.weight(n.noise(WORDS, WIDTH))), R200)
    assert report.model.weight_bytes == pytest.approx(copies * TABLE_BYTES, abs=256)


def test_a_run_compares_all_of_what_an_estimate_samples():
    n = Net()
    y = stored_twice(n, None, change=5)
    estimate = n.estimate(y, A100)
    assert estimate.model.weight_bytes == TABLE_BYTES
    assert "repeats the table" in estimate.notes[0]
    assert n.check(y, A100).model.weight_bytes == 2 * TABLE_BYTES


def test_placeholders_are_not_taken_for_copies():
    n, zeros = Net(), np.zeros((WORDS, WIDTH), np.float32)
    y = n.MatMul(n.Gather(zeros, tokens(n)), zeros.T.copy())
    assert n.estimate(y, A100).model.weight_bytes == 2 * TABLE_BYTES


def test_copies_in_another_file_are_compared_if_it_is_there(tmp_path):
    n, path = Net(), tmp_path / "model.onnx"
    table = n.noise(2**16, WIDTH)
    y = n.MatMul(n.Gather(table, tokens(n)), table.T.copy())
    onnx.save(n.model(y), path, save_as_external_data=True, location="weights.bin")
    assert runner.estimate(path, A100).model.weight_bytes == table.nbytes
    (tmp_path / "weights.bin").unlink()
    report = runner.estimate(path, A100)
    assert report.model.weight_bytes == 2 * table.nbytes
    assert "their values are absent" in report.notes[0]


@pytest.mark.parametrize("device", DEVICES)
def test_the_shared_model_holds_its_table_once(shared, device):
    report = runner.estimate(shared / "known-faults/models/tied.onnx", device)
    assert report.model.weight_bytes == 32000 * 1024 * 2
