"""Collectives' values against NumPy, and what the checks make of calls that go wrong."""

import threading

import ml_dtypes
import numpy as np
import pytest

from xpusim import devices, kernels, reports
from xpusim.devices import FindingError, Kind

REDUCE = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "avg": np.mean}
REDUCE["mean"] = np.mean


def inputs(cards, dtype="float32"):
    """Small whole numbers, which every type holds and adds exactly."""
    return np.random.default_rng(cards).integers(-2, 3, (cards, cards * 2, 3)).astype(dtype)


def cards_of(count, name="h100-sxm", **options):
    return devices.create(name, cards=count, **options).cards


@pytest.mark.parametrize(("name", "count"), [("t4", 1), ("kunlun-p800", 3), ("h100-sxm", 16)])
@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16, "int64"])
def test_each_collective_matches_numpy(name, count, dtype):
    x = inputs(count, dtype)

    def rank(comm):
        ctx = comm.ctx
        own = ctx.to_device(x[comm.rank])
        shapes = [x.shape[1:], x.shape, (2, 3), (count, 2, 3), x.shape[1:], x.shape[1:]]
        outs = [ctx.empty(shape, dtype) for shape in shapes]
        comm.all_reduce(own, outs[0])
        comm.all_gather(own, outs[1])
        comm.reduce_scatter(own, outs[2])
        comm.all_to_all(own, outs[3])
        comm.broadcast(own, outs[4], root=count - 1)
        with comm.grouped():
            comm.send(own, (comm.rank + 1) % count)
            comm.recv(outs[5], (comm.rank - 1) % count)
        return [out.numpy() for out in outs]

    total = x.astype("float64").sum(0)
    for i, got in enumerate(devices.on_each_card(cards_of(count, name), rank)):
        rows = slice(2 * i, 2 * i + 2)
        for result, wanted in zip(
            got, (total, x, total[rows], x[:, rows], x[-1], x[i - 1]), strict=True
        ):
            np.testing.assert_array_equal(result.astype("float64"), wanted.astype("float64"))


@pytest.mark.parametrize("reduction", REDUCE)
def test_one_thread_reduces_in_place_for_every_card(reduction):
    x, members = inputs(4), devices.communicators(cards_of(4))
    tensors = [comm.ctx.to_device(x[comm.rank]) for comm in members]
    with members[0].grouped():
        for comm, tensor in zip(members, tensors, strict=True):
            comm.all_reduce(tensor, reduction=reduction)
    for tensor in tensors:
        np.testing.assert_array_equal(tensor.numpy(), REDUCE[reduction](x, axis=0))


def test_subgroups_reduce_along_each_axis_of_a_mesh():
    x = inputs(4)

    def rank(comm):
        own, sums = comm.ctx.to_device(x[comm.rank]), []
        row, column = divmod(comm.rank, 2)
        for ranks in ([2 * row, 2 * row + 1], [column, column + 2]):
            sums.append(comm.ctx.empty(own.shape))
            comm.subgroup(ranks).all_reduce(own, sums[-1])
        return [each.numpy() for each in sums]

    by_row, by_column = devices.on_each_card(cards_of(4), rank)[1]
    np.testing.assert_array_equal(by_row, x[0] + x[1])
    np.testing.assert_array_equal(by_column, x[1] + x[3])


@pytest.mark.parametrize(
    ("op", "wanted"),
    [
        ("all_reduce", lambda x: np.sum([x] * 4, 0)),
        ("all_gather", lambda x: np.concatenate([x] * 4)),
        ("reduce_scatter", lambda x: np.sum([x] * 4, 0)[:2]),
        ("all_to_all", lambda x: np.concatenate([x[:2]] * 4)),
        ("broadcast", lambda x: x),
        ("send_recv", lambda x: x),
    ],
)
def test_an_operator_stands_for_cards_that_hold_the_same(op, wanted):
    ctx, x = devices.create("h100-sxm", cards=4), inputs(4)[0]
    np.testing.assert_array_equal(kernels.call(ctx, op, ctx.to_device(x)).numpy(), wanted(x))
    assert len(ctx.trace().devices) == 1


@pytest.mark.parametrize(("shift", "kinds"), [(0, []), (1, [Kind.OVERLAP])])
def test_a_gather_works_in_place_only_from_the_ranks_own_chunk(shift, kinds):
    def rank(comm):
        whole = comm.ctx.to_device(np.full((2, 4), comm.rank, "float32"))
        comm.all_gather(whole.narrow(0, (comm.rank + shift) % 2, 1), whole)
        return whole.numpy()[:, 0].tolist()

    cards = cards_of(2, checks="collect")
    assert devices.on_each_card(cards, rank) == [[0, 1]] * 2
    assert [finding.kind for finding in cards[0].checks.findings] == kinds


@pytest.mark.parametrize(
    "call",
    [
        lambda comm, x: comm.all_reduce(x, reduction=["sum", "max"][comm.rank]),
        lambda comm, x: comm.all_reduce(comm.ctx.random(8, ["float32", "int32"][comm.rank])),
        lambda comm, x: comm.broadcast(x, root=comm.rank),
        lambda comm, x: comm.recv(comm.ctx.empty(9), 0) if comm.rank else comm.send(x, 1),
    ],
    ids=["reduction", "type", "root", "size"],
)
def test_calls_that_disagree_are_found_with_each_ranks_line(call):
    threads = threading.active_count()
    with pytest.raises(FindingError) as raised:
        devices.on_each_card(cards_of(2), lambda comm: call(comm, comm.ctx.random(8)))
    finding = raised.value.finding
    assert finding.kind is Kind.COLLECTIVE_MISMATCH
    assert finding.message.count(f"{__file__}:{call.__code__.co_firstlineno}") == 2
    assert threading.active_count() == threads


def test_two_groups_in_opposite_orders_deadlock():
    def rank(comm):
        for each in [comm, comm.subgroup([0, 1])][:: 1 - 2 * comm.rank]:
            each.all_reduce(comm.ctx.random(8))

    with pytest.raises(FindingError, match="deadlock"):
        devices.on_each_card(cards_of(2), rank)


def test_a_finding_names_the_cards_of_a_subgroup():
    def rank(comm):
        (comm if comm.rank else comm.subgroup([0, 1])).all_reduce(comm.ctx.random(8))

    with pytest.raises(FindingError, match=r"Rank 0: .* among cards 0, 1 at .*\nRanks 1, 2: "):
        devices.on_each_card(cards_of(3), rank)


def test_one_thread_that_does_not_group_its_calls_deadlocks_even_unchecked():
    first, _ = devices.communicators(cards_of(2, checks="off"))
    with pytest.raises(devices.ExecutionTimeout, match="Rank 1: no such call"):
        first.all_reduce(first.ctx.random(8))


def test_a_ranks_exception_ends_the_others_and_leaves_the_cards_usable():
    def rank(comm):
        comm.all_reduce(x := comm.ctx.to_device(np.float32([1 / (2 - comm.rank)])))
        return x.numpy().item()

    cards = cards_of(3)
    with pytest.raises(ZeroDivisionError):
        devices.on_each_card(cards, rank)
    assert devices.on_each_card(cards[:2], rank) == [1.5, 1.5]


@pytest.mark.parametrize("order", ["barrier", "host wait", "broadcast from the reader"])
def test_only_a_collective_that_hears_from_the_writer_orders_a_peers_read(order):
    made = {}

    def rank(comm):
        ctx = comm.ctx
        if comm.rank == 0:
            made[0] = kernels.call(ctx, "relu", ctx.random(64))
        if order == "barrier":
            comm.barrier()
        elif order == "host wait":
            ctx.synchronize()  # which tells the other rank's thread nothing
        else:
            comm.broadcast(ctx.random(1), root=1)
        if comm.rank == 1:
            ctx.copy(ctx.empty(64), made[0])

    cards = cards_of(2, checks="collect")
    devices.on_each_card(cards, rank)
    kinds = [finding.kind for finding in cards[0].checks.findings]
    assert kinds == [Kind.READ_WRITE_RACE] * (order != "barrier")


def test_a_collective_is_checked_like_any_launch():
    def rank(comm):
        ctx = comm.ctx
        x = kernels.call(ctx, "relu", ctx.random(64))
        with ctx.on(ctx.stream("links")):
            comm.all_reduce(x if comm.rank else ctx.empty(64))

    cards = cards_of(2, checks="collect")
    devices.on_each_card(cards, rank)
    found = {finding.kind for finding in cards[0].checks.errors}
    assert found == {Kind.UNINITIALIZED_READ, Kind.WRITE_WRITE_RACE}


def test_a_copy_to_a_peer_carries_values_and_is_waited_for():
    first, second = cards_of(2)
    x, there = first.random(2**16), second.empty(2**16)
    first.copy(there, x)
    np.testing.assert_array_equal(there.numpy(), x.numpy())
    assert reports.summarize(first).launches[0].sent_bytes == {"nvlink": 2**18}


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda comm, x: comm.all_gather(x, x), "gives 14 of them"),
        (lambda comm, x: comm.all_to_all(x, x), "Pad them to 8"),
        (lambda comm, x: comm.send(x, 2), "no rank 2"),
        (lambda comm, x: comm.all_reduce(x, reduction="median"), "no reduction 'median'"),
        (lambda comm, x: comm.all_reduce(np.ones(7)), "NumPy array"),
        (lambda comm, x: devices.communicators([comm.ctx, devices.create("t4")]), "one system"),
    ],
)
def test_bad_arguments_are_refused(call, said):
    comm = devices.communicators(cards_of(2))[0]
    with pytest.raises(devices.InvalidArgument, match=said):
        call(comm, comm.ctx.random(7))
