"""Paddle's branches, loops, recurrent layers, detection, signals and levels, against NumPy."""

import numpy as np
import pytest
from paddle_programs import Program
from paddle_protos import LegacyProgram
from scipy.special import expit

from xpusim import runner
from xpusim.devices import InvalidArgument, ResourceExhausted, Unimplemented
from xpusim.models import decisions

CPU = "xeon-8380"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X = np.abs(normal(2, 6))


@pytest.fixture
def p(tmp_path):
    return LegacyProgram(tmp_path)


@pytest.fixture(params=["json", "pdmodel"])
def either(request, tmp_path):
    return (Program if request.param == "json" else LegacyProgram)(tmp_path)


def run(path, **inputs):
    result = runner.run(path, CPU, inputs=inputs, precision="float32")
    assert not result.report.findings
    return list(result.outputs.values())


def assert_close(got, wanted):
    assert got.shape == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def count(report, operator):
    return sum(launch.operator == operator for launch in report.launches)


def exceeds(p, x, limit, name="goes_on"):
    if isinstance(p, Program):
        peak = p.op("max", x, p.ints(), keepdim=False)
        return p.op("greater_than", peak, p.number(limit))
    bound = p.op("fill_constant", {}, {"Out": f"{name}.bound"}, shape=[1], value=limit)
    peak = p.op("reduce_max", x, {"Out": f"{name}.peak"}, reduce_all=True)
    return p.op("greater_than", {"X": peak, "Y": bound}, {"Out": name})


def branching(p, then="sin"):
    """sin(x) if its peak is over 0, and else exp(x). Gives the file and the deciding node."""
    x = p.data(X.shape)
    holds = exceeds(p, x, 0.0)
    if isinstance(p, Program):
        blocks = [p.block(lambda op=op: [p.op(op, x)]) for op in (then, "exp")]
        return p.fetch(p.nested("if", [holds], *blocks)).save(), "if_0"
    for op, condition in [(then, holds), ("exp", p.op("logical_not", holds))]:
        block = p.block(lambda op=op: p.op(op, x, {"Out": op}))
        attrs = {"sub_block": block, "is_scalar_condition": True}
        p.op("conditional_block", {"Cond": condition}, {"Out": op}, **attrs)
    mask = p.op("cast", holds, in_dtype=0, out_dtype=2)
    return p.fetch(p.op("select_input", {"Mask": mask, "X": ["exp", then]})).save(), then


def shrinking(p, limit=0.6):
    """Takes the sine until the peak is at the limit."""
    x = p.data(X.shape)
    first = exceeds(p, x, limit)
    if isinstance(p, Program):
        body = p.block(lambda x: [exceeds(p, y := p.op("sin", x), limit), y], 1)
        return p.fetch(p.nested("while", [first, x], body)).save()
    y = p.op("assign", x, {"Out": "y"})
    body = p.block(lambda: exceeds(p, p.op("sin", y, {"Out": y}), limit))
    p.op("while", {"Condition": first}, {"Out": [y, first]}, sub_block=body)
    return p.fetch(y).save()


def test_a_run_takes_the_branch_that_its_data_decides(either):
    path, _ = branching(either)
    assert_close(*run(path, x=X), np.sin(X))
    assert_close(*run(path, x=-X), np.exp(-X))


@pytest.mark.parametrize("given", [0, 1])
def test_one_assumption_decides_a_branch_and_its_condition_is_costed(either, given):
    path, name = branching(either)
    report = runner.estimate(path, CPU, assume={name: given})
    assert [count(report, op) for op in ("max", "sin", "exp")] == [1, given, 1 - given]


def test_an_unsupported_operator_in_a_branch_is_listed(either):
    with pytest.raises(Unimplemented, match="svd: 1 node"):
        runner.estimate(branching(either, "svd")[0], CPU)


def test_a_loop_runs_until_its_condition_fails(either):
    wanted = X
    while wanted.max() > 0.6:
        wanted = np.sin(wanted)
    path = shrinking(either)
    assert_close(*run(path, x=X), wanted)
    assert_close(*run(path, x=-X), -X)


def test_an_estimate_states_the_rounds_that_it_assumes(either):
    path = shrinking(either)
    (note,) = (each for each in runner.estimate(path, CPU).notes if "assumed to be 1" in each)
    name = note.split("'")[1]
    assert count(runner.estimate(path, CPU, assume={name: 5}), "sin") == 5


def test_a_loop_that_does_not_end_meets_the_limit(either, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_ROUNDS", 9)
    with pytest.raises(ResourceExhausted, match="limit of 9 rounds"):
        run(shrinking(either, -1.0), x=X)


def test_a_loop_collects_into_an_array(p):
    x, rows = p.data(X.shape), p.array("rows")
    i = p.op("fill_constant", {}, {"Out": "i"}, shape=[1], value=3.0)

    def body():
        end = p.op("lod_array_length", rows)
        p.op("write_to_array", {"X": p.op("sin", x, {"Out": x}), "I": end}, {"Out": rows})
        exceeds(p, p.op("increment", i, {"Out": i}, step=-1.0), 0.0)

    p.op("while", {"Condition": exceeds(p, i, 0.0)}, {"Out": rows}, sub_block=p.block(body))
    p.fetch(p.op("tensor_array_to_tensor", rows, axis=1, use_stack=True))
    wanted = [np.sin(X), np.sin(np.sin(X)), np.sin(np.sin(np.sin(X)))]
    assert_close(*run(p.save(), x=X), np.stack(wanted, 1))


def test_a_block_that_holds_itself_is_refused(p):
    holds = exceeds(p, p.data(X.shape), 0.0)
    body = p.block(lambda: p.op("while", {"Condition": holds}, sub_block=1))
    p.fetch(p.op("while", {"Condition": holds}, sub_block=body))
    with pytest.raises(InvalidArgument, match="no block of its own"):
        runner.estimate(p.save(), CPU)


def test_a_value_does_not_outlive_its_block(tmp_path):
    p, inner = Program(tmp_path), []
    x = p.data(X.shape)
    block = p.block(lambda: inner.append(p.op("sin", x)) or inner)
    p.nested("if", [exceeds(p, x, 0.0)], block, p.block(lambda: [x]))
    with pytest.raises(InvalidArgument, match="but no operation makes it"):
        runner.estimate(p.fetch(inner[0]).save(), CPU)


def lstm_step(inputs, recalled, hidden, cell):
    enter, forget, new, leave = np.split(inputs + recalled, 4, -1)
    cell = expit(forget) * cell + expit(enter) * np.tanh(new)
    return expit(leave) * np.tanh(cell), cell


def gru_step(inputs, recalled, hidden):
    reset, update = np.split(expit(inputs + recalled), 3, -1)[:2]
    new = np.tanh(inputs[:, -3:] + reset * recalled[:, -3:])
    return [update * hidden + (1 - update) * new]


@pytest.mark.parametrize(
    ("mode", "gates", "states", "step"), [("LSTM", 4, 2, lstm_step), ("GRU", 3, 1, gru_step)]
)
def test_two_recurrent_layers(p, mode, gates, states, step):
    x, first = normal(4, 2, 3), normal(states, 2, 2, 3)
    weights, biases = normal(2, 2, gates * 3, 3), normal(2, 2, gates * 3)
    stored = [*weights.reshape(4, -1, 3), *biases.reshape(4, -1)]
    operands = {
        "Input": p.data(x.shape),
        "PreState": [p.weight(f"state{at}", each) for at, each in enumerate(first)],
        "WeightList": [p.weight(f"w{at}", each) for at, each in enumerate(stored)],
    }
    p.fetch(p.op("rnn", operands, mode=mode, num_layers=2))
    wanted = x.copy()
    for layer, ((w, r), (w_bias, r_bias)) in enumerate(zip(weights, biases, strict=True)):
        state = first[:, layer]
        for row in wanted:
            state = step(row @ w.T + w_bias, state[0] @ r.T + r_bias, *state)
            row[...] = state[0]
    assert_close(*run(p.save(), x=x), wanted)


def test_selections(p):
    x = p.op("round", p.data(X.shape))
    p.fetch(p.op("where_index", {"Condition": x})).fetch(p.op("unique", x, is_sorted=True))
    p.fetch(p.op("masked_select", {"X": "x", "Mask": p.op("cast", x, out_dtype=0)}, "Y"))
    wanted = np.argwhere(X.round()), np.unique(X.round()), X[X.round() != 0]
    for pair in zip(run(p.save(), x=X), wanted, strict=True):
        assert_close(*pair)


BOXES = np.float32([[[0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 9, 9]]])
SCORES = np.float32([[[0.99, 0.99, 0.99], [0.5, 0.6, 0.4], [0.9, 0.8, 0.1]]])


def detector(p, **attrs):
    operands = {"BBoxes": p.data(BOXES.shape), "Scores": p.data(SCORES.shape, name="scores")}
    attrs = {"score_threshold": 0.2, "nms_top_k": -1, "keep_top_k": -1} | attrs
    p.op("multiclass_nms3", operands, {"Out": "y", "Index": "index", "NmsRoisNum": "n"}, **attrs)
    return p.fetch("y").fetch("index").fetch("n").save()


@pytest.mark.parametrize(
    ("attrs", "kept"),
    [
        ({}, [(1, 1), (1, 2), (2, 0)]),
        ({"keep_top_k": 2}, [(1, 1), (2, 0)]),
        ({"nms_top_k": 1, "background_label": 2}, [(0, 0), (1, 1)]),
        ({"score_threshold": 1.0}, []),
    ],
)
def test_multiclass_nms(p, attrs, kept):
    out, index, counts = run(detector(p, **attrs), x=BOXES, scores=SCORES)
    rows = [[label, SCORES[0, label, box], *BOXES[0, box]] for label, box in kept]
    assert_close(out, np.reshape(rows, (-1, 6)))
    assert (index.tolist(), counts.tolist()) == ([[box] for _, box in kept], [len(kept)])


def test_an_estimate_assumes_that_every_box_survives(p):
    notes = runner.estimate(detector(p), CPU).notes
    assert any("boxes that survive depends on data, and is assumed to be 6" in x for x in notes)


def test_a_spectrum_and_its_inverse(p):
    attrs = {"axes": [1], "normalization": "ortho"}
    spectrum = p.op("fft_r2c", p.data(X.shape), forward=True, onesided=True, **attrs)
    p.fetch(p.op("abs", spectrum)).fetch(p.op("fft_c2r", spectrum, forward=False, **attrs))
    magnitudes, restored = run(p.save(), x=X)
    assert_close(magnitudes, np.abs(np.fft.rfft(X, norm="ortho")))
    assert_close(restored, X)
    with pytest.raises(Unimplemented, match=r"cannot take .* complex\[2, 4\].*as_real"):
        run(p.fetch(p.op("exp", spectrum)).save(), x=X)


def test_each_random_node_draws_its_own_numbers_in_every_run(p):
    x = p.data([1])
    for _ in range(2):
        noise = p.op("gaussian_random", {}, shape=[4000], mean=3.0, std=2.0)
        p.fetch(p.op("elementwise_add", {"X": noise, "Y": x}))
    first, second = run(p.save(), x=np.float32([1]))
    np.testing.assert_allclose([first.mean(), first.std()], [4, 2], atol=0.15)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert count(runner.estimate(p.path, CPU), "random_normal") == 2


@pytest.mark.parametrize("form", ["linear", "older"])
def test_a_quantised_product_is_an_int8_launch(p, form):
    x, levels = normal(8, 32), (normal(32, 16) * 30).round().clip(-127, 127)
    scales, top = np.linspace(1, 3, 16, dtype=np.float32), p.weight("top", np.float32([9]))
    y, w = p.data(x.shape), p.weight("w", levels)
    if form == "linear":
        p.weight("scales", scales)
        p.weights |= {"w": levels.astype(np.int8), "scales": scales[None]}  # as Paddle saves them
        for op in ("quantize_linear", "dequantize_linear"):
            y = p.op(op, {"X": y, "Scale": top}, "Y", quant_axis=-1)
        w = p.op("dequantize_linear", {"X": w, "Scale": "scales"}, "Y", quant_axis=1)
        y = p.op("matmul_v2", {"X": y, "Y": w})
    else:
        y = p.op("fake_quantize_range_abs_max", {"X": y, "InScale": top})
        operands = {"X": p.op("mul", {"X": y, "Y": w}), "Scales": [p.weight("s", scales), top]}
        y = p.op("fake_channel_wise_dequantize_max_abs", operands, quant_bits=[8, 8])
    wanted = (x * 127 / 9).round() @ levels * scales * 9 / 127**2
    assert_close(*run(p.fetch(y).save(), x=x), wanted)
    launches = runner.estimate(p.path, "t4").launches
    assert [launch.name for launch in launches][1:] == ["linear_int8"]


def test_a_weight_of_more_than_8_bits_is_refused(p):
    top = p.weight("top", np.float32([9]))
    y = p.op("fake_quantize_range_abs_max", {"X": p.data(X.shape), "InScale": top})
    y = p.op("mul", {"X": y, "Y": p.weight("w", np.full((6, 2), 300, np.float32))})
    p.fetch(p.op("fake_dequantize_max_abs", {"X": y, "Scale": top}, max_range=5e6))
    with pytest.raises(Unimplemented, match="holds no int8 levels"):
        run(p.save(), x=X)
