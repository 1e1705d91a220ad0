"""`torch.cuda`'s memory figures and the report's, against sizes worked out by hand."""

import pickle

import pytest

from xpusim import reports, runner
from xpusim.devices import ResourceExhausted

torch = pytest.importorskip("torch")
MIB = 2**20
WORKSPACE = 8_519_680


def empty(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def figures():
    return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()


def test_memory_is_cached_until_it_is_emptied(card):
    small, large = empty(100), empty(3 * MIB)
    assert figures() == (512 + 3 * MIB, 22 * MIB)
    assert torch.cuda.memory_stats()["requested_bytes.all.current"] == 100 + 3 * MIB
    del large
    assert figures() == (512, 22 * MIB)
    torch.cuda.empty_cache()
    assert figures() == (512, 2 * MIB)
    assert torch.cuda.max_memory_reserved() == 22 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == small.untyped_storage().nbytes() + 412
    assert "Allocated memory" in torch.cuda.memory_summary()


@pytest.mark.parametrize(("device", "nbytes"), [("t4", WORKSPACE), ("h100-sxm", 32 * MIB)])
def test_blas_keeps_a_workspace_for_forward_and_another_for_backward(device, nbytes):
    with runner.VirtualCard(device):
        x = torch.ones(2, 2, device="cuda", requires_grad=True)
        y = x @ x
        assert torch.cuda.memory_allocated() == 2 * 512 + nbytes
        y.sum().backward()
        assert torch.cuda.memory_allocated() == 3 * 512 + 2 * nbytes


def test_a_recorded_stream_holds_a_block_until_it_has_passed(card):
    side, x = torch.cuda.Stream(), torch.ones(4096, 4096, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.exp_()
    x.record_stream(side)
    address = x.data_ptr()
    del x
    early = empty(64 * MIB)
    side.synchronize()
    assert early.data_ptr() != address == empty(64 * MIB).data_ptr()


def test_running_out_raises_and_the_script_can_go_on():
    with runner.VirtualCard("t4", {"gm.size": "1 GiB"}) as card:
        kept = empty(300 * MIB)
        with pytest.raises(torch.cuda.OutOfMemoryError) as caught:
            empty(213 * MIB)  # with the context, the card has 212 MiB left
        assert empty(212 * MIB).numel() + kept.numel() == 512 * MIB
        assert torch.cuda.memory_stats()["num_ooms"] == 1
    assert str(caught.value).startswith(
        "CUDA out of memory. Tried to allocate 214.00 MiB. GPU 0 has a total capacity of "
        "1024.00 MiB of which 212.00 MiB is free."
    )
    assert card.report().pytorch.memory.out_of_memory_errors == 1


def test_a_fraction_lowers_the_limit(card):
    torch.cuda.set_per_process_memory_fraction(0.01)
    with pytest.raises(torch.OutOfMemoryError, match="allowed"):
        empty(1024 * MIB)


def test_expandable_segments_come_from_the_environment(card, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    empty(30 * MIB)
    empty(50 * MIB)
    assert torch.cuda.memory_reserved() == 60 * MIB


def train(steps=2):
    """Each of the 3 weights is 16 MiB, and the activations are small."""
    layers = (torch.nn.Linear(2048, 2048, bias=False) for _ in range(3))
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        model(torch.ones(8, 2048, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def test_the_peak_is_split_by_what_it_holds():
    with runner.VirtualCard(values=False) as card:
        train()
        peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    memory = card.report().pytorch.memory
    assert (memory.allocated_peak_bytes, memory.reserved_peak_bytes) == peaks
    assert sum(memory.split_bytes.values()) == peaks[1]
    # Adam keeps two moments, and makes the square root of one for all weights at once.
    assert memory.peak_phase == "optimizer"
    assert memory.split_bytes == {
        "weights": 48 * MIB,
        "gradients": 48 * MIB,
        "optimizer_state": 96 * MIB,
        "optimizer_scratch": 48 * MIB,
        "activations": 0,
        "workspaces": 2 * WORKSPACE,
        "holes": peaks[1] - 240 * MIB - 2 * WORKSPACE,
    }
    gradients = next(each for each in memory.holders if each.role == "gradients")
    assert (gradients.module, gradients.tensors) == ("Sequential.*", 3)
    assert gradients.location == f"{__file__}:{train.__code__.co_firstlineno + 6}"


@pytest.mark.parametrize("expandable", [False, True])
def test_torchs_own_viewer_reads_the_snapshot(expandable, tmp_path, monkeypatch):
    from torch.cuda import _memory_viz

    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{expandable}")
    with runner.VirtualCard(values=False) as card:
        torch.cuda.memory._record_memory_history(max_entries=1000)
        train()
        kept = [empty(n * MIB) for n in (70, 3, 45)][1:]
        torch.cuda.empty_cache()
        torch.cuda.memory._dump_snapshot(str(tmp_path / "own"))
        allocated, reserved = figures()
    card.save_memory_snapshot(tmp_path / "saved")
    for name in ("own", "saved"):
        snapshot = pickle.loads((tmp_path / name).read_bytes())
        segments = snapshot["segments"]
        assert sum(each["total_size"] for each in segments) == reserved
        assert sum(each["allocated_size"] for each in segments) == allocated
        assert all(sum(b["size"] for b in s["blocks"]) == s["total_size"] for s in segments)
        starts = {b["address"] for s in segments for b in s["blocks"] if b["requested_size"]}
        assert {each.data_ptr() for each in kept} <= starts
        assert "total_reserved" in _memory_viz.segsum(snapshot)
        assert "train" in {f["name"] for e in snapshot["device_traces"][0] for f in e["frames"]}
        assert "<html>" in _memory_viz.trace_plot(snapshot)
        assert expandable or "cudaMalloc" in _memory_viz.trace(snapshot)


def test_a_trace_can_be_costed_on_another_card_that_holds_it():
    with runner.VirtualCard("a100-sxm4-80g", values=False) as card:
        train()
    with runner.VirtualCard("t4", values=False) as direct:
        train()
    again = reports.summarize(card.trace(), "t4")
    assert again.pytorch == direct.report().pytorch
    with pytest.raises(ResourceExhausted, match="reserves"):
        reports.summarize(card.trace(), overrides={"gm.size": "600 MiB"})


def test_streams_come_from_a_pool_of_32_and_so_do_their_segments(card):
    for _ in range(100):
        with torch.cuda.stream(torch.cuda.Stream()):
            empty(1)
    assert torch.cuda.memory_reserved() == 32 * 2 * MIB
