"""Distributed scripts, of which one rank is run."""

import os
import socket
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from xpusim import runner
from xpusim.configs import XpusimError
from xpusim.numerics import collectives
from xpusim.sim.trace import Launch
from xpusim.sim.work import Collective

torch = pytest.importorskip("torch")
dist, nn = torch.distributed, torch.nn
WIDTH, LAYERS = 1024, 3
LAYER_BYTES = 4 * WIDTH**2


@contextmanager
def job(cards=4, **options):
    with runner.VirtualCard(cards=cards, **options) as card:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        yield card


def layers(width=WIDTH):
    return nn.Sequential(*(nn.Linear(width, width, False, "cuda") for _ in range(LAYERS)))


def train(model, rows=4096, width=WIDTH, steps=2):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(rows, width, device="cuda")).sum().backward()
        optimizer.step()


def exchanges(card, since=0):
    events = card.trace().events[since:]
    return [e.task.work for e in events if type(e) is Launch and type(e.task.work) is Collective]


def bytes_by_op(card, since):
    moved = Counter()
    for work in exchanges(card, since):
        moved[work.op] += work.nbytes
    return moved


def test_a_rank_sees_what_torchrun_gives_it_and_leaves_nothing_behind():
    with job(16, rank=11):
        names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK"
        assert [os.environ[name] for name in names] == ["11", "3", "16", "8", "1"]
        assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (11, 16, "nccl")
        assert (torch.cuda.device_count(), torch.cuda.current_device()) == (8, 3)
        assert torch.ones(1, device="cuda:3").device == torch.device("cuda:3")
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1, device="cuda:4")
    assert "RANK" not in os.environ
    assert not dist.is_initialized()


def test_no_socket_is_opened_whatever_the_script_asks_for():
    def sockets():
        links = (f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd"))  # noqa: PTH208
        return {os.readlink(e) for e in links if os.path.islink(e) and "socket" in os.readlink(e)}  # noqa: PTH114, PTH115

    before = sockets()
    with socket.socket():
        assert sockets() - before
    with runner.VirtualCard(cards=2):
        store = dist.TCPStore("127.0.0.1", 0, 2, True)
        dist.init_process_group("nccl", "tcp://127.0.0.1:0", rank=0, world_size=2)
        dist.barrier(dist.new_group(backend="gloo"))
        store.set("key", "value")
        assert store.get("key") == b"value"
        assert sockets() == before


CALLS = {
    "all_reduce": lambda out, x: dist.all_reduce(out.copy_(x)),
    "all_gather": lambda out, x: dist.all_gather_single(out, x),
    "all_gather list": lambda out, x: dist.all_gather(list(out.chunk(4)), x),
    "reduce_scatter": lambda out, x: dist.reduce_scatter_single(out, x),
    "reduce_scatter list": lambda out, x: dist.reduce_scatter(out, list(x.chunk(4))),
    "all_to_all": lambda out, x: dist.all_to_all_single(out, x),
    "all_to_all list": lambda out, x: dist.all_to_all(list(out.chunk(4)), list(x.chunk(4))),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_are_those_of_four_ranks_that_hold_the_same(name):
    x, op = np.arange(8, dtype=np.float32), name.split()[0]
    expected = collectives.results(op, [x] * 4, "sum")[2]
    with job(rank=2) as card:
        out = torch.empty(len(expected), device="cuda")
        CALLS[name](out, torch.tensor(x, device="cuda"))
        assert out.tolist() == expected.tolist()
    (work,) = exchanges(card)
    assert (work.op, work.nbytes, work.group.size) == (op, 4 * max(8, len(expected)), 4)


def test_objects_are_gathered_and_broadcast_even_in_an_estimate():
    with job(values=False, rank=1) as card:
        gathered, kept = [None] * 4, ["mine"]
        dist.all_gather_object(gathered, {"seen": 3})
        dist.broadcast_object_list(kept, src=0)
    assert (gathered, kept) == ([{"seen": 3}] * 4, ["mine"])
    assert "another rank would send" in card.report().pytorch.assumptions[0].text


@pytest.mark.parametrize("waits", [True, False])
def test_using_a_result_without_waiting_for_it_is_a_race(waits):
    with job(checks="collect") as card:
        x = torch.ones(8, device="cuda")
        work = dist.all_reduce(x, async_op=True)
        if waits:
            work.wait()
        x + 1
    assert [each.kind for each in card.report().findings] == ["read-write-race"] * (not waits)


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"static_graph": True}])
def test_ddp_trains_as_one_card_does_on_the_same_batch(options):
    with job():
        plain, model = layers(8), layers(8)
        model.load_state_dict(plain.state_dict())
        for each in (plain, nn.parallel.DistributedDataParallel(model, **options)):
            train(each, 2, 8)
        for got, expected in zip(model.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(got.cpu(), expected.cpu())


def test_ddp_reduces_each_gradient_once_and_hides_all_but_the_last_bucket():
    with job(values=False) as card:
        model = nn.parallel.DistributedDataParallel(
            layers(), bucket_cap_mb=1, gradient_as_bucket_view=True
        )
        start = len(card.trace().events)
        train(model, steps=4)
    assert bytes_by_op(card, start)["all_reduce"] == 4 * LAYERS * LAYER_BYTES
    report = card.report().pytorch
    step = report.steady_step
    assert 0.15 < step.exposed_communication_us / step.communication_us <= 1 / LAYERS
    assert (report.cards, report.rank) == (4, 0)


def fully_sharded(model):
    from torch.distributed.fsdp import fully_shard

    for each in (*model, model):
        fully_shard(each)
    return model


def flat_sharded(model):
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    policy = wrap.ModuleWrapPolicy([nn.Linear])
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=0)


@pytest.mark.parametrize("shard", [fully_sharded, flat_sharded])
def test_fsdp_gathers_twice_scatters_once_and_keeps_only_its_shard(shard):
    with job(values=False) as card:
        model = shard(layers())
        start = len(card.trace().events)
        train(model)
        torch._C._cuda_clearCublasWorkspaces()
        held = torch.cuda.memory_allocated()
    whole = LAYERS * LAYER_BYTES
    assert bytes_by_op(card, start) == {"all_gather": 2 * 2 * whole, "reduce_scatter": 2 * whole}
    assert held == 2 * whole // 4  # weights and gradients
    step = card.report().pytorch.steady_step
    assert 0 < step.exposed_communication_us < step.communication_us / 2


def test_a_mesh_uses_the_links_of_each_dimension():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import parallel

    with job(16, values=False) as card:
        mesh = init_device_mesh("cuda", (2, 8), mesh_dim_names=("data", "tensor"))
        plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
        model = parallel.parallelize_module(layers()[:2], mesh["tensor"], plan)
        start = len(card.trace().events)
        out = model(torch.ones(32, WIDTH, device="cuda")).detach() + 1
        dist.all_reduce(out, group=mesh["data"].get_group())
    seen = [(e.op, e.nbytes, [leg.kind for leg in e.group.legs]) for e in exchanges(card, start)]
    assert seen == [("all_reduce", 32 * WIDTH * 4, [kind]) for kind in ("nvswitch", "network")]
    assert model[0].weight.to_local().shape == (WIDTH // 8, WIDTH)


def test_synchronised_batch_norm_exchanges_its_statistics():
    x = torch.arange(24.0).view(4, 6) ** 2
    with job() as card:
        out = nn.SyncBatchNorm(6).cuda()(x.cuda().requires_grad_())
        out.sum().backward()
        torch.testing.assert_close(out.cpu(), nn.BatchNorm1d(6)(x))
    seen = [(each.op, each.nbytes) for each in exchanges(card)]
    assert seen == [("all_gather", 4 * 4 * 13), ("all_reduce", 4 * 12)]


def test_a_pipeline_is_refused_unless_a_rank_is_chosen():
    with job(), pytest.raises(XpusimError, match="--rank"):
        dist.send(torch.ones(4, device="cuda"), 1)
    with job(16, rank=8) as card:
        dist.recv(x := torch.empty(4, device="cuda"), 7)
        dist.send(x + 1, 9)
    assert [each.group.legs[0].kind for each in exchanges(card)] == ["network", "nvswitch"]
    assert card.report().system.simulated[0].rank == 8


def test_a_world_of_another_size_is_refused():
    with runner.VirtualCard(cards=2), pytest.raises(XpusimError, match="Give --cards 4"):
        dist.init_process_group("nccl", rank=0, world_size=4)


def test_a_script_that_spawns_its_ranks_runs_under_exec(tmp_path):
    from xpusim.runner.programs import execute

    (script := tmp_path / "train.py").write_text(
        "import torch, torch.distributed as dist\n"
        "def main(rank, size):\n"
        "    dist.init_process_group('nccl', rank=rank, world_size=size)\n"
        "    dist.all_reduce(x := torch.ones(1, device=rank))\n"
        "    raise SystemExit(int(x.item()) + rank)\n"
        "torch.multiprocessing.spawn(main, (4,), torch.cuda.device_count())\n"
    )
    outcome = execute(str(script), [], None, {}, cards=4, rank=3)
    assert (outcome.status, outcome.report.pytorch.rank) == (7, 3)
    assert any("hold this rank's values" in note for note in outcome.report.notes)


def test_a_checkpoint_of_shards_is_not_written(tmp_path):
    from torch.distributed import checkpoint

    with job(values=False), pytest.warns(UserWarning, match="wrote nothing"):
        checkpoint.save(fully_sharded(layers(8)).state_dict(), checkpoint_id=tmp_path / "saved")
    assert not list(tmp_path.iterdir())


def test_a_collective_on_rank_0_alone_is_a_deadlock_under_exec(tmp_path, capfd):
    from xpusim.runner.programs import execute

    (script := tmp_path / "train.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('nccl')\n"
        "print('started')\n"
        "if dist.get_rank() == 0:\n"
        "    dist.all_reduce(torch.ones(3, device='cuda'))\n"
    )
    (found,) = execute(str(script), [], None, {}, cards=4).report.findings
    assert found.kind == "deadlock"
    assert f"Rank 0: all_reduce of 3 float32 at {script}:5.\nRank 1: ends" in found.message
    assert capfd.readouterr().out == "started\n"


BRANCHES = {
    "if rank == 0: log()\ndist.barrier()": None,
    "if rank == 0: dist.all_reduce(x)\ndist.barrier()": "collective-order",
    "if rank == 0:\n  dist.all_reduce(x)\ndist.all_reduce(x)": "deadlock",
    "if rank != 0:\n  dist.barrier()": "deadlock",
    "if rank != 0:\n  dist.barrier()\nlog()\nif rank == 0:\n  dist.barrier()": None,
    "def f():\n  if rank: return\n  dist.barrier()\nf()": "deadlock",
    "def f():\n  dist.barrier()\nif rank == 0:\n  f()": "deadlock",
    "if rank: dist.all_reduce(x[:1])\nelse: dist.all_reduce(x)": "collective-mismatch",
    "if rank: dist.gather(x)\nelse: dist.gather(x, [x.clone(), x.clone()])": None,
    # Real ranks would hold the same sum, and so take the same branch.
    "dist.all_reduce(y := x * rank)\nif y.sum() > 0:\n  dist.barrier()": None,
}


@pytest.mark.filterwarnings("ignore:barrier")
@pytest.mark.parametrize(("source", "kind"), BRANCHES.items())
def test_ranks_disagree_only_under_a_test_of_the_rank(source, kind, tmp_path):
    from xpusim.frontends.pytorch.card import current_card
    from xpusim.frontends.pytorch.distributed.agreement import RankBranches, disagreement

    (script := tmp_path / "train.py").write_text(source)
    calls, branches = [], RankBranches()
    for rank in (0, 1):
        with job(2, rank=rank):
            names = {"rank": rank, "dist": dist, "x": torch.ones(4, device="cuda"), "log": list}
            exec(compile(source, script, "exec"), names)
            calls.append(current_card().collectives)
    found = disagreement(*calls, branches, has_finished=True)
    assert (found and found.kind) == kind
    assert not kind or branches.may_differ(str(script), calls[0])


def test_a_script_that_needs_torchrun_is_told_to_give_cards(tmp_path):
    from xpusim.runner.programs import execute

    (script := tmp_path / "train.py").write_text("import os, torch\nos.environ['LOCAL_RANK']\n")
    assert "--cards 8" in str(execute(str(script), [], None, {}).error)


def test_a_storage_is_resized_only_to_or_from_nothing():
    with runner.VirtualCard():
        storage = torch.ones(256, device="cuda").untyped_storage()
        with pytest.raises(XpusimError, match="only to or from 0 bytes"):
            storage.resize_(2048)
        storage.resize_(0)
        assert torch.cuda.memory_allocated() == 0
