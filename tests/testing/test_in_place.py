"""Operands that are declared safe to alias are really given the same memory."""

import pytest

from xpusim import kernels, testing
from xpusim.devices import InvalidArgument, PreconditionNotMet, eigen, enforce_success, xdnn

SUM = lambda a, b, **_: a + b, {"a": "m n", "b": "m n"}


def add_into(ctx, out, *terms, zeroed):
    if out.size:
        if zeroed:
            eigen.fill(ctx, out, 0)
            pairs = [(out, term) for term in terms]
        else:
            pairs = [terms]
        for x, y in pairs:
            enforce_success(xdnn.broadcast_add(ctx, x, y, out, [out.size], [out.size]))
    return out


def adder(zeroed, **options):
    @kernels.register("sum2", "xpu", dtypes=["float32", "float16"], **options)
    def sum2(ctx, a, b):
        # Memory of the same size, asked for first, is not taken for the output's.
        eigen.fill(ctx, ctx.empty(a.shape, a.dtype), 7)
        return add_into(ctx, ctx.empty(a.shape, a.dtype), a, b, zeroed=zeroed)

    return sum2


def test_a_zeroed_output_fails_only_once_it_may_be_an_input(check, failure):
    assert check(adder(zeroed=True), *SUM).in_place == 0
    problem, code = failure(adder(zeroed=True), *SUM, inplace={"b": "out"})
    assert "when 'b' and 'out' share memory" in problem
    assert "shapes={'a': (1, 1), 'b': (1, 1)}" in code
    adder(zeroed=False)
    exec(code, {})


def test_a_right_kernel_passes_in_place(check):
    summary = check(adder(zeroed=False), *SUM, inplace={"a": "out", "b": "out"})
    assert summary.in_place >= 2 * summary.compared > 0


@pytest.mark.parametrize("device", ["kunlun-r200", "t4", "xeon-8380"])
def test_a_built_in_passes_in_place(device):
    shapes = {"x": [2, 3], "y": [3]}
    arguments = {"operator": "add", "reference": lambda x, y: x + y, "device": device}
    testing.check_case(**arguments, shapes=shapes, inplace={"x": "out"})
    with pytest.raises(PreconditionNotMet, match="differ in size or type"):
        testing.check_case(**arguments, shapes=shapes, inplace={"y": "out"})


def test_a_converted_input_is_the_one_aliased(failure):
    cast = adder(zeroed=True, cast_inputs=True)
    failure(cast, *SUM, dtypes={"b": "float16"}, inplace={"b": "out"})


def test_a_kernel_that_falls_back_to_the_host_is_aliased_there(failure):
    @kernels.register("on_host", "cpu", dtypes=["float32"])
    def on_host(ctx, x):
        eigen.fill(ctx, out := ctx.empty(x.shape), 0)
        ctx.copy(out, x)
        return out

    failure(on_host, lambda x: x, {"x": "3"}, inplace={"x": "out"})


def test_a_launch_that_cannot_work_in_place_is_found(failure):
    @kernels.register("turn", "xpu", dtypes=["float32"])
    def turn(ctx, x):
        out = ctx.empty(x.shape[::-1])
        enforce_success(xdnn.transpose(ctx, x, out, x.shape, (1, 0)))
        return out

    assert "overlap" in failure(turn, lambda x: x.T, {"x": "2 3"}, inplace={"x": "out"})[0]


def test_a_kernel_can_tell_that_it_works_in_place(check, failure):
    @kernels.register("add_n", "xpu", dtypes=["float32"])
    def add_n(ctx, xs):
        out = ctx.empty(xs[0].shape)
        return add_into(ctx, out, *xs, zeroed=out.buffer.address != xs[0].buffer.address)

    arguments = add_n, lambda xs: sum(xs), {"xs": ["n", "n"]}
    assert check(*arguments, inplace={"xs[0]": "out"}).in_place
    assert "'xs[1]' and 'out'" in failure(*arguments, inplace={"xs": "out"})[0]


@pytest.mark.parametrize("outputs", [["out"], ["ys"]])
def test_two_lists_pair_by_position(check, outputs):
    @kernels.register("each", "xpu", dtypes=["float32"], outputs=outputs)
    def each(ctx, xs):
        return [kernels.add(ctx, x, x) for x in xs]

    doubled = lambda xs: [2 * x for x in xs], {"xs": ["2", "3"]}
    assert check(each, *doubled, inplace={"xs": outputs[0]}).in_place == 2


def test_an_output_that_is_passed_in(check, failure):
    def register(zeroed):
        @kernels.register("sum_into", "xpu", dtypes=["float32"])
        def sum_into(ctx, a, b, out):
            return add_into(ctx, out, a, b, zeroed=zeroed)

        return sum_into

    arguments = SUM[0], SUM[1] | {"out": "m n"}
    assert check(register(zeroed=False), *arguments, inplace={"a": "out"}).in_place
    failure(register(zeroed=True), *arguments, inplace={"a": "out"})


def test_two_inputs_may_be_one_tensor(check, failure):
    @kernels.register("twice_plus", "xpu", dtypes=["float32"])
    def twice_plus(ctx, a, b):
        return add_into(ctx, a, add_into(ctx, a, a, a, zeroed=False), b, zeroed=False)

    arguments = twice_plus, lambda a, b: 2 * a + b, SUM[1]
    assert check(*arguments, inplace={"a": "out"}).in_place
    failure(*arguments, inplace={"a": "b"})
    assert check(adder(zeroed=True), *SUM, inplace={"a": "b"}).in_place


@pytest.mark.parametrize(
    ("inplace", "error", "message"),
    [
        ({"out": "a"}, InvalidArgument, "Write {'a': 'out'}"),
        (["a"], InvalidArgument, "maps an input to an output"),
        ({"a": "y"}, PreconditionNotMet, "no output 'y', only out"),
        ({"a[3]": "out"}, PreconditionNotMet, "never shared memory"),
    ],
)
def test_a_pair_that_cannot_be_aliased_is_refused(check, inplace, error, message):
    with pytest.raises(error, match=message):
        check(adder(zeroed=False), *SUM, inplace=inplace, examples=1)
