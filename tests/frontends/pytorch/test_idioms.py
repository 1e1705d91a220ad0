"""The many ways in which scripts say "cuda", and what they then expect of a tensor."""

import copy
import io
import pickle
import signal
import threading
from functools import partial

import numpy as np
import pytest

from xpusim import runner
from xpusim.devices import InvalidArgument, PreconditionNotMet

torch = pytest.importorskip("torch")
nn = torch.nn
CUDA = torch.device("cuda", 0)
ONES = [1.0, 1.0]


def in_device_block():
    with torch.device("cuda"):
        return torch.ones(2) * torch.tensor(ONES) * torch.as_tensor(np.ones(2, np.float32))


def by_default_device():
    torch.set_default_device("cuda")
    try:
        return torch.ones(2) * torch.tensor(ONES)
    finally:
        torch.set_default_device(None)


def in_a_thread():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(2, device="cuda")))
    thread.start()
    thread.join()
    return made[0]


SPELLINGS = {
    "string": lambda: torch.ones(2, device="cuda"),
    "ordinal": lambda: torch.ones(2, device="cuda:0"),
    "integer": lambda: torch.ones(2, device=0),
    "to": lambda: torch.ones(2).to("cuda"),
    "to integer": lambda: torch.ones(2).to(0),
    "to keyword": lambda: torch.ones(2, dtype=torch.int8).to(device=CUDA, dtype=torch.float32),
    "to tensor": lambda: torch.ones(2).double().to(torch.zeros(1, device="cuda")),
    "cuda": lambda: torch.ones(2).cuda(0, non_blocking=True),
    "tensor": lambda: torch.tensor(ONES, device="cuda"),
    "as_tensor": lambda: torch.as_tensor(np.ones(2, np.float32), device="cuda"),
    "asarray": lambda: torch.asarray(ONES, device="cuda"),
    "like": lambda: torch.ones_like(torch.zeros(2), device="cuda"),
    "new": lambda: torch.zeros(1).cuda().new_ones(2),
    "new_tensor": lambda: torch.zeros(1).cuda().new_tensor(ONES),
    "legacy new": lambda: torch.zeros(1).cuda().new(2).fill_(1),
    "type_as": lambda: torch.ones(2).double().type_as(torch.zeros(1).cuda()),
    "legacy type": lambda: torch.cuda.FloatTensor(ONES),
    "type": lambda: torch.ones(2).type("torch.cuda.FloatTensor"),
    "accelerator": lambda: torch.ones(2, device=torch.accelerator.current_accelerator()),
    "current device": lambda: torch.ones(2).to(torch.cuda.current_device()),
    "block": in_device_block,
    "default": by_default_device,
    "thread": in_a_thread,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_cuda_reaches_the_card(spelling, card):
    x = SPELLINGS[spelling]()
    assert (type(x), x.device, x.is_cuda, x.is_cpu) == (torch.Tensor, CUDA, True, False)
    assert (x.tolist(), x.type(), x.get_device()) == (ONES, "torch.cuda.FloatTensor", 0)
    assert torch.cuda.memory_allocated() == 512
    assert x.to("cuda") is x
    assert x.cuda() is x


def test_the_card_describes_itself():
    with runner.VirtualCard("t4"):
        properties = torch.cuda.get_device_properties(0)
        assert torch.cuda.is_available()
        assert torch.cuda.device_count() == torch.accelerator.device_count() == 1
        assert torch.cuda.get_device_capability() == (7, 5)
        assert "T4" in torch.cuda.get_device_name()
        assert properties.multi_processor_count == 40
        assert torch.cuda.mem_get_info()[1] == properties.total_memory
        assert not torch.cuda.is_bf16_supported(including_emulation=False)


def test_torch_is_as_it_was_afterwards():
    before = dict(vars(torch.Tensor)), dict(vars(torch.cuda)), torch.cuda.is_available()
    with runner.VirtualCard():
        x = torch.arange(3, device="cuda") * 2
    assert (dict(vars(torch.Tensor)), dict(vars(torch.cuda)), torch.cuda.is_available()) == before
    assert x.tolist() == [0, 2, 4]
    assert not torch.accelerator.is_available()
    assert "xpusim" not in str(torch.accelerator.current_accelerator())


def test_a_card_can_be_used_again_but_not_with_another():
    first, second = runner.VirtualCard("t4"), runner.VirtualCard("l4")
    with first:
        x = torch.ones(2, device="cuda")
        with pytest.raises(PreconditionNotMet, match="in use already"), second:
            pass
    with second, pytest.raises(InvalidArgument, match="two virtual cards"):
        x + torch.ones(2, device="cuda")
    with first:
        assert (x + x).tolist() == [2, 2]


def test_a_cpu_is_no_card():
    with pytest.raises(InvalidArgument, match="GPU or a Kunlun card"):
        runner.VirtualCard("xeon-8380")


MISTAKES = {
    "mixed devices": (lambda x: x + torch.ones(2), RuntimeError, "same device"),
    "host result": (lambda x: torch.tensor(1.0).add_(x.sum()), RuntimeError, "same device"),
    "host table": (lambda x: torch.ones(2)[x.long()], RuntimeError, "indices should be"),
    "numpy": (lambda x: x.numpy(), TypeError, "can't convert cuda:0"),
    "np.array": (np.asarray, TypeError, "can't convert cuda:0"),
    "second card": (lambda x: x.to("cuda:1"), RuntimeError, "invalid device ordinal"),
    "shapes": (lambda x: x + x.new_ones(3), RuntimeError, "size of tensor a"),
    "types": (lambda x: x[None] @ x[:, None].half(), RuntimeError, "same dtype"),
    "host weights": (lambda x: nn.Linear(2, 2)(x), RuntimeError, "same device"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_what_a_card_refuses_is_refused(mistake, card):
    act, kind, text = MISTAKES[mistake]
    with pytest.raises(kind, match=text):
        act(torch.ones(2, device="cuda"))


def test_a_tensor_prints_as_on_a_card(card):
    x = torch.tensor([1.5, 2.0], device="cuda")
    assert repr(x) == "tensor([1.5000, 2.0000], device='cuda:0')"
    assert f"{x[0]:.2f}" == "1.50"
    assert repr(nn.Parameter(x)).endswith("device='cuda:0', requires_grad=True)")


def test_views_share_their_storage_and_launch_nothing(card):
    x = torch.zeros(2, 3, device="cuda")
    launches = len(card.report().launches)
    view = x.t()[1:].unsqueeze(0).expand(4, 2, 2)[0]
    assert len(card.report().launches) == launches
    view += 1
    assert x.tolist() == [[0, 1, 1], [0, 1, 1]]
    assert view.data_ptr() == x.data_ptr() + 4


def test_resizing_keeps_the_values(card):
    x = torch.arange(4.0, device="cuda")
    assert x.resize_(300)[:4].tolist() == [0, 1, 2, 3]
    assert torch.add(x[:2], 1, out=torch.empty(0, device="cuda")).tolist() == [1, 2]


def test_moving_a_module_keeps_its_parameters_and_their_ties(card):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    values = weight.tolist()
    assert model.cuda()[0].weight is model[1].weight is weight
    assert (type(weight), weight.device) == (nn.Parameter, CUDA)
    assert (model.cpu()[1].weight.device.type, weight.tolist()) == ("cpu", values)


def test_a_deep_copy_has_memory_of_its_own(card):
    model = nn.Linear(2, 2).cuda()
    twin = copy.deepcopy(model)
    with torch.no_grad():
        twin.weight += 1
    assert twin.weight.is_cuda
    assert torch.equal(twin.weight, model.weight + 1)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(("location", "device"), [(None, "cuda"), ("cpu", "cpu"), (CUDA, "cuda")])
def test_saving_and_loading(location, device, zipped, card):
    base, file = torch.arange(6.0, device="cuda"), io.BytesIO()
    torch.save({"base": base, "view": base[2:]}, file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    loaded = torch.load(file, map_location=location)
    loaded["view"].zero_()
    assert (loaded["base"].device.type, loaded["base"].tolist()) == (device, [0, 1, 0, 0, 0, 0])


def test_a_saved_file_is_one_that_a_card_would_write(tmp_path):
    with runner.VirtualCard():
        torch.save(torch.ones(2, device="cuda"), tmp_path / "x.pt")
    places = []
    loaded = torch.load(tmp_path / "x.pt", lambda storage, place: places.append(place) or storage)
    assert (places, loaded.tolist()) == (["cuda:0"], ONES)


def test_pickling(card):
    x = pickle.loads(pickle.dumps(torch.ones(2, device="cuda")))
    assert (x.device, x.tolist()) == (CUDA, ONES)


def test_safetensors(card, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"x": torch.ones(2, device="cuda")}, tmp_path / "x")
    x = safetensors.load_file(tmp_path / "x", device="cuda")["x"]
    assert (x.device, x.tolist()) == (CUDA, ONES)


def test_generators_repeat_themselves(card):
    def draw():
        generator = torch.Generator(device="cuda").manual_seed(3)
        assert isinstance(generator, torch.Generator)
        assert generator.device.type == "cuda"
        return torch.randn(4, device="cuda", generator=generator).tolist()

    assert draw() == draw()
    state = torch.cuda.get_rng_state()
    first = torch.rand(4, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, torch.rand(4, device="cuda"))
    assert not torch.equal(first, torch.rand(4, device="cuda"))


def test_pinning(card):
    assert not torch.ones(2).is_pinned()
    for x in (torch.ones(2).pin_memory(), torch.ones(2, pin_memory=True)):
        assert (x.is_pinned(), x[1:].is_pinned(), x.device.type) == (True, True, "cpu")


def test_a_users_subclass_stays_one(card):
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(2).as_subclass(Tagged).cuda() * 2
    assert (type(x), x.device, x.tolist()) == (Tagged, CUDA, [2, 2])


def test_compile_runs_eagerly_and_says_so(card):
    model = nn.Linear(2, 2).cuda()
    x = torch.ones(1, 2, device="cuda")
    assert torch.equal(torch.compile(model, mode="max-autotune")(x), model(x))
    assert torch.compile(fullgraph=True)(lambda x: x + 1)(x).tolist() == [[2, 2]]
    assert any("torch.compile ran eagerly" in note for note in card.report().notes)


def test_torchscript_reaches_the_card(card):
    total = "x + torch.ones(2, device='cuda') + torch.ones(2, device=x.device)"
    unit = torch.jit.CompilationUnit(f"def f(x):\n    return {total}\n")
    assert unit.f(torch.ones(2, device="cuda")).tolist() == [3, 3]


def test_function_transforms(card):
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda")
    assert torch.func.vmap(torch.func.grad(lambda row: (row**2).sum()))(x).tolist() == [
        [2, 4],
        [6, 8],
    ]


def test_a_dispatch_mode_sees_the_operators(card):
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.ones(4, 8, device="cuda")
    with FlopCounterMode(display=False) as counter:
        x @ x.T
    assert counter.get_total_flops() == 2 * 4 * 4 * 8


def test_an_operator_written_in_python_for_cuda(card):
    @torch.library.custom_op("idioms::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    assert twice(torch.ones(2, device="cuda")).tolist() == [2, 2]


def test_the_profiler_runs(card):
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        torch.ones(2, device="cuda").exp()
    assert "aten::exp" in {each.key for each in profile.key_averages()}
    assert any("--trace" in note for note in card.report().notes)


def test_the_generic_stream_and_event(card):
    stream, start, end = torch.Stream(), *(torch.Event(enable_timing=True) for _ in "ab")
    with stream:
        start.record()
        torch.ones(2, device="cuda")
        end.record()
    torch.accelerator.synchronize()
    assert start.elapsed_time(end) > 0
    assert card.report().launches[0].stream == "stream1"


def test_a_bare_ordinal_is_of_the_kind_cuda(card):
    assert torch.device(0).type == "cuda"
    assert torch.ones(2, device=torch.device(0)).device == CUDA
    assert torch.get_device_module() is torch.cuda


def test_data_parallel_over_the_one_card(card):
    layer = nn.Linear(2, 2)
    expected = layer(torch.ones(1, 2))
    torch.testing.assert_close(nn.DataParallel(layer).cuda()(torch.ones(1, 2)).cpu(), expected)


def test_a_lazy_module_is_moved_before_it_has_weights(card):
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()).cuda()
    assert model(torch.ones(2, 2, device="cuda")).shape == (2, 3)
    assert all(each.is_cuda for each in model.state_dict().values())


def test_exporting_a_module_that_is_on_the_card(card):
    program = torch.export.export(nn.Linear(2, 2).cuda(), (torch.ones(1, 2, device="cuda"),))
    assert "linear" in str(program.graph)


def test_cudnns_flags_can_be_set(card):
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        assert torch.backends.cudnn.benchmark


def test_a_wrapped_tensor_knows_its_device(card):
    rows = torch.func.vmap(lambda row: row + torch.ones(2, device=row.device))
    assert rows(torch.ones(1, 2, device="cuda")).tolist() == [[2, 2]]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracing_a_convolution(card):
    layer, (x, y) = nn.Conv2d(2, 2, 3).cuda(), torch.randn(2, 1, 2, 4, 4, device="cuda")
    torch.jit.save(torch.jit.trace(layer, x), file := io.BytesIO())
    file.seek(0)
    assert torch.equal(torch.jit.load(file, "cuda")(y), layer(y))


def test_a_kunlun_card_has_its_l3():
    with runner.VirtualCard("kunlun-r200") as card:
        torch.ones(2, device="cuda")
    assert card.report().memory["l3"].capacity_bytes == pytest.approx(64 * 2**20, rel=1e-3)


def test_an_interrupt_is_not_lost_in_a_finaliser(card):
    def interrupt_while_freeing():
        x = torch.ones(2, device="cuda")
        # A built-in, so that the finaliser is the innermost frame when the signal arrives.
        x.untyped_storage().behind.on_drop = partial(
            next, map(signal.raise_signal, [signal.SIGINT])
        )
        del x
        threading.Event().wait(5)

    with pytest.raises(KeyboardInterrupt):
        interrupt_while_freeing()
