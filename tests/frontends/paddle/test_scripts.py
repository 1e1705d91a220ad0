"""Paddle scripts whose kernels run on the card. Each script checks its values against NumPy."""

from pathlib import Path

import pytest

from xpusim.frontends.cpp import toolchain


def launches(done):
    return [(each["operator"], each["name"]) for each in done.report["launches"]]


def notes(done):
    return "\n".join(done.report["notes"])


def test_every_kind_of_argument_reaches_the_card(run_paddle):
    done = run_paddle(
        "sound.cc",
        """
        import os
        import paddle.nn.functional as F
        for given in (x, x.t(), x[1:], x[0, 0], x[:0], x.astype("float16")):
            assert_allclose(F.relu(given).numpy(), np.maximum(given.numpy(), 0))
        y = x + 0
        assert F.relu_(y[1:2]).shape == [1, 4]
        assert_allclose(y.numpy(), [a[0], np.maximum(a[1], 0), a[2]])
        assert_allclose(paddle.add_n([x, x, 2 * x]).numpy(), 4 * a)
        assert_allclose([each.numpy() for each in paddle.unbind(x)], a)
        assert_allclose(paddle.rsqrt(x + 3).numpy(), (a + 3) ** -0.5, 1e-6)
        assert_allclose(paddle.concat([x, 2 * x], 1).numpy(), np.hstack([a, 2 * a]))
        assert paddle.bitwise_not(paddle.to_tensor([5, -2], "int32")).tolist() == [-6, 1]
        left, right = a.copy(), a.T.copy()
        left[0, 0], right[0] = 250, 0  # it coarsens the int16 levels, and adds nothing
        product = paddle.matmul(paddle.to_tensor(left), paddle.to_tensor(right)).numpy()
        assert 3e-3 < abs(product - left @ right).max() < 3e-2
        assert_allclose(paddle.where(x > 0, x, -x).numpy(), abs(a))
        assert paddle.bernoulli(x * 0 + 0.5).numpy().all()
        assert paddle.assign(paddle.to_tensor([1 + 2j])).item() == 1 + 2j
        assert_allclose(paddle.abs(x).numpy(), abs(a).astype("float16"))
        logits = paddle.to_tensor(np.sin(np.arange(900, dtype="float32")).reshape(30, 30))
        logits.stop_gradient = False
        F.softmax(logits, 1).sum().backward()  # each row sums to 1, so this is only rounding
        assert_allclose(logits.grad.numpy(), 0, atol=1e-7)
        if not os.fork():
            os._exit(int(F.relu(x).numpy().min() < 0))
        assert os.wait()[1] == 0
        for sparse in (False, True):
            table = paddle.nn.Embedding(3, 4, sparse=sparse)
            table.weight.set_value(a)
            table(paddle.to_tensor([2, 0, 2])).sum().backward()
            paddle.optimizer.SGD(0.5, table.parameters()).step()
            assert_allclose(table.weight.numpy(), a - [[0.5], [0], [1]], atol=1e-6)
        """,
        "--device=kunlun-p800",
    )
    assert (done.status, done.findings) == (0, set()), done.err
    assert "generation 3" in done.out
    assert launches(done).count(("relu", "relu")) == 6
    expected = {("bitwise_not", "cast"), ("add_n", "constant"), ("assign", "copy")}
    assert expected <= set(launches(done))
    assert "SqrtKernel<float>, called at" in notes(done)
    assert "ConcatFunctor<float>, called at" in notes(done)
    assert notes(done).count("neither costed nor checked") == 2
    assert "bernoulli was not compared, as it draws random numbers" in notes(done)
    assert "unbind made copies" in notes(done)


def test_a_further_file_takes_the_place_of_a_cpu_twin(run_paddle):
    code = "assert_allclose(paddle.rsqrt(x + 3).numpy(), (a + 3) ** -0.5, 1e-6)"
    done = run_paddle("sound.cc:rsqrt sqrt.cc", code)
    assert done.status == 0, done.err
    assert ("rsqrt", "sqrt") in launches(done)
    assert "costed" not in notes(done)


def test_a_static_program_calls_the_other_entry_point(run_paddle):
    code = """
    paddle.enable_static()
    out = paddle.nn.functional.relu(paddle.static.data("x", [-1, 4]))
    for rows in (3, 2):
        got = paddle.static.Executor().run(feed={"x": a[:rows]}, fetch_list=[out])[0]
        assert_allclose(got, np.maximum(a[:rows], 0))
    """
    done = run_paddle("sound.cc:relu", code)
    assert (done.status, launches(done)) == (0, [("relu", "relu")] * 2), done.err


def test_an_estimate_costs_the_same_and_gives_the_cpus_values(run_paddle):
    code = """
    for given in (x, x.astype("float16")):
        assert_allclose(paddle.nn.functional.relu(given).numpy(), np.maximum(given.numpy(), 0))
    """
    full, estimate = (run_paddle("sound.cc:relu", code, *more) for more in ([], ["--estimate"]))
    assert estimate.status == 0, estimate.err
    assert estimate.report["cycles"] == full.report["cycles"] > 0
    assert "nothing was compared" in notes(estimate)


def test_an_unchanged_source_is_not_compiled_again(run_paddle, monkeypatch):
    run_paddle("sound.cc:relu", "paddle.nn.functional.relu(x)")
    monkeypatch.setattr(toolchain, "_run", pytest.fail)
    assert run_paddle("sound.cc:where", "paddle.where(x > 0, x, x)").status == 0


def test_bugs_that_let_the_script_go_on(run_paddle, marked):
    names = ["abs", "sin", "square", "floor", "subtract", "erf", "relu"]
    code = """
    paddle.abs(x), paddle.sin(x), paddle.floor(x), paddle.square(x + 0)
    (x + 0).subtract_(2 * x), paddle.erf(x), paddle.nn.functional.relu(x)
    """
    done = run_paddle(f"faulty.cc:{','.join(names)}", code)
    assert done.status == 1
    found = {each["location"].rpartition(":")[2]: each for each in done.report["findings"]}
    said = {name: found.pop(str(marked("faulty.cc", name))) for name in names}
    assert not found
    assert {name: each["kind"] for name, each in said.items()} == {
        **dict.fromkeys(["abs", "floor"], "unwritten-output"),
        **dict.fromkeys(["sin", "square", "subtract", "relu"], "wrong-result"),
        "erf": "unchecked-status",
    }
    assert "'result' is a result of 12 elements, but element 11" in said["abs"]["message"]
    assert "'out' is a result, but is never allocated" in said["floor"]["message"]
    assert "disagree: the input 'x' differs" in said["square"]["message"]
    # The two are furthest apart at -7/11, where the cosine is 0.8043 and the sine -0.5943.
    assert "at [0, 3], is 0.804" in said["sin"]["message"]
    assert "on the card and -0.594" in said["sin"]["message"]
    assert "x=float32[3, 4]" in said["sin"]["message"]


@pytest.mark.parametrize(
    ("name", "kind", "said"),
    [
        ("silu", "unwritten-output", "needs 48 bytes, but it has 8"),
        ("sigmoid", "wrong-result", "the input 'x' differs in 1 of 12"),
    ],
)
def test_bugs_that_no_primitive_commits(run_paddle, marked, name, kind, said):
    done = run_paddle(f"faulty.cc:{name}", f"paddle.nn.functional.{name}(x)")
    assert (done.status, done.findings) == (1, {(kind, marked("faulty.cc", name))})
    assert said in done.report["findings"][0]["message"]


def test_a_mask_does_not_hide_wrong_values(run_paddle, marked):
    code = "a[:, 3] = -1e9\npaddle.nn.functional.softmax(paddle.to_tensor(a), 1)"
    done = run_paddle("faulty.cc:softmax", code)
    assert done.findings == {("wrong-result", marked("faulty.cc", "softmax"))}


def test_sums_that_cancel_are_allowed_their_rounding(run_paddle):
    code = """
    u, v = np.random.default_rng(0).standard_normal((2, 4096))
    v -= u * (u @ v) / (u @ u)
    for dtype in ("float32", "float64"):
        paddle.to_tensor(u * v, dtype).sum()
    product = paddle.matmul(paddle.to_tensor(u, "float32"), paddle.to_tensor(v, "float32"))
    assert 1e-4 < abs(product.item()) < 1e-1
    """
    done = run_paddle("sound.cc:matmul sums.cc:sum", code)
    assert (done.status, done.findings) == (0, set()), done.err


def test_the_scripts_seed_reaches_the_kernel(run_paddle):
    code = """
    def draw(seed):
        paddle.seed(seed)
        return paddle.poisson(paddle.full([64], 0.5)).tolist()

    assert draw(1) == draw(1) != draw(2)
    """
    done = run_paddle("sums.cc:poisson", code)
    assert done.status == 0, done.err


@pytest.mark.parametrize(
    ("name", "kind", "buffer"),
    [
        ("exp", "out-of-bounds-write", "out"),
        ("sign", "host-dereference", "x"),
        ("tanh", "use-after-free", "kept"),
    ],
)
def test_bugs_that_end_the_script(run_paddle, marked, name, kind, buffer):
    done = run_paddle(f"faulty.cc:{name}", f"paddle.{name}(x)\nprint('went on')")
    assert (done.status, done.findings) == (1, {(kind, marked("faulty.cc", name))})
    assert f"'{buffer}'" in done.report["findings"][0]["message"]
    assert "went on" not in done.out


def test_a_kernel_that_is_never_called_is_an_error(run_paddle):
    done = run_paddle("faulty.cc:ceil,sin,sine", "paddle.ceil(x), paddle.sin(x.astype('float64'))")
    assert done.status == 2
    assert "It is registered for float32; other types go to the CPU" in done.err
    assert "no kernel of that name" in done.err
    assert "faulty.cc:ceil\n" in done.err


@pytest.mark.parametrize(
    ("source", "said"),
    [("faulty.cc:log", "takes other parameters than Paddle"), ("faulty.cc:tan", "'tanh'")],
)
def test_a_kernel_that_cannot_be_called_is_refused(run_paddle, source, said):
    done = run_paddle(source, "print('began')")
    assert (done.status, done.out) == (2, "")
    assert said in done.err
    assert "Traceback" not in done.err


def test_a_call_of_a_kernel_that_nothing_defines_stops_the_run(run_paddle, marked):
    done = run_paddle("faulty.cc:cos", "paddle.cos(x)")
    assert done.status == 2
    assert f"faulty.cc:{marked('faulty.cc', 'cos')}, but nothing defines it" in done.err


def test_the_script_runs_as_under_python(kernels, execute):
    Path("work").mkdir()
    Path("work/neighbour.py").write_text("")
    Path("work/main.py").write_text(
        "import sys, neighbour\n"
        "print(__name__, sys.argv, {'paddle', 'numpy', 'xpusim'} & set(sys.modules))\n"
        "sys.exit(int(sys.argv[1]))\n"
    )
    load = f"--load={kernels / 'faulty.cc'}"
    done = execute(load, "work/main.py", "7", "--json")
    assert (done.status, done.out) == (7, "__main__ ['work/main.py', '7', '--json'] set()\n")
    done = execute(load, "work/main.py", "seven")
    frames = [line for line in done.err.splitlines() if line.startswith("  File")]
    assert (done.status, len(frames)) == (1, 1)
    assert 'main.py", line 3' in frames[0]
    done = execute(load, "work/main.py", "0")
    assert done.status == 2
    assert "never imported paddle" in done.err


def test_custom_operators(run_paddle, monkeypatch):
    monkeypatch.setenv("XPUSIM_HOST_INPUTS", "Factor")
    code = """
    from paddle.utils.cpp_extension import load
    ops = load("mine", ["elsewhere/scaled_ops.cc"])
    x.stop_gradient = False
    out, first = ops.scaled(x, 3.0)
    (out * out).sum().backward()
    assert_allclose(out.numpy(), 3 * a)
    assert first.tolist() == [-6]
    assert_allclose(x.grad.numpy(), 18 * a, 1e-6)
    y = paddle.to_tensor(a)
    assert_allclose(ops.scale_by(y, paddle.to_tensor([0.5])).numpy(), a / 2)
    assert_allclose(y.numpy(), a / 2)
    """
    done = run_paddle("scaled_ops.cc:scaled,scaled_grad,scale_by", code)
    assert (done.status, done.findings) == (0, set()), done.err
    assert {each for each, _ in launches(done)} == {"scaled", "scaled_grad", "scale_by"}
    assert "scaled was not compared" in notes(done)


def test_bugs_in_custom_operators(run_paddle, marked):
    code = "import scaled_ops\nscaled_ops.short_scaled(x)\nscaled_ops.scale_by(x, x[0])"
    done = run_paddle("scaled_ops.cc", code)
    assert done.findings == {
        ("unwritten-output", marked("scaled_ops.cc", "short_scaled")),
        ("host-dereference", marked("scaled_ops.cc", "scale_by")),
    }
    assert "'doubled'" in done.report["findings"][0]["message"]


@pytest.mark.parametrize("name", ["layer_norm", "mean_all_grad", "tile"])
def test_the_outside_kernels_pass_their_scripts(kernels, execute, shared, name):
    source = shared / f"cpp-cases/paddle/{name}.cc"
    done = execute("--load", source, source.with_suffix(".py"))
    assert (done.status, done.out, done.findings, notes(done)) == (0, "ok\n", set(), "")
    assert {each for each, _ in launches(done)} == {name}


@pytest.mark.parametrize(
    ("paddings", "findings"),
    [([1, 1, 1, 1], set()), ([1, 2, 1, 2], {("out-of-bounds-read", 72)})],
)
def test_paddles_own_unfold_grad(run_paddle, shared, paddings, findings):
    code = f"""
    image = paddle.rand([2, 3, 8, 8])
    image.stop_gradient = False
    (paddle.nn.functional.unfold(image, [3, 3], paddings={paddings}) ** 2).sum().backward()
    """
    done = run_paddle(str(shared / "reference/kernels/unfold_grad_xpu.cc"), code)
    assert (done.status, done.findings, notes(done)) == (len(findings), findings, "")
    assert launches(done) == [("unfold_grad", "transpose"), ("unfold_grad", "col2im")]
