"""Running from shapes: the same figures as with values, and every guess in the report."""

import copy

import psutil
import pytest

from xpusim import runner
from xpusim.devices import PreconditionNotMet

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def card():
    with runner.VirtualCard("a100-sxm4-80g", values=False) as plugged:
        yield plugged


def assumed(card):
    return " ".join(each.text for each in card.report().pytorch.assumptions)


def unknown(*shape):
    return nn.Parameter(torch.ones(*shape, device="cuda")).detach() * 2


def test_an_estimate_has_the_figures_of_a_run():
    def report(values):
        with runner.VirtualCard("h100-sxm", values=values) as card:
            image = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2))
            model = nn.Sequential(image, nn.Flatten(2), nn.TransformerEncoderLayer(16, 2, 32))
            model.to("cuda", memory_format=torch.channels_last)
            optimizer, scaler = (
                torch.optim.AdamW(model.parameters()),
                torch.GradScaler(init_scale=1),
            )
            for _ in range(2):
                with torch.autocast("cuda"):
                    loss = model(torch.randn(4, 3, 10, 10).cuda()).square().mean()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
        return card.report()

    run, estimate = (report(values) for values in (True, False))
    assert run.pytorch.assumptions == []
    assert [each.text for each in estimate.pytorch.assumptions] == ["Values are taken to be finite"]
    estimate.pytorch.assumptions = []
    assert estimate == run


def test_a_model_too_large_for_the_host_is_built_there_all_the_same(card):
    before = psutil.Process().memory_info().rss
    model = nn.Sequential(*(nn.Linear(32768, 32768, bias=False) for _ in range(8)))
    model[1].weight = model[0].weight
    nn.init.normal_(model[2].weight.data.t(), std=0.02)
    assert (model[0].weight.device.type, torch.cuda.memory_allocated()) == ("cpu", 0)
    model.to(torch.bfloat16).cuda()
    assert torch.cuda.memory_allocated() == 7 * 2 * 32768**2
    assert psutil.Process().memory_info().rss - before < 2**28
    assert assumed(card) == ""


def test_copies_of_a_weight_on_the_host_stay_there(card):
    layer = nn.Linear(1024, 1024)
    weight = layer.weight.detach()
    made = [copy.deepcopy(layer).weight, torch.zeros_like(weight), weight.t().contiguous()]
    made += [weight.new_ones(3), weight.half()]
    assert {each.device.type for each in made} == {"cpu"}
    assert (torch.cuda.max_memory_allocated(), card.report().launches) == (0, [])


def test_a_model_on_meta_can_be_moved(card):
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(512, 512, bias=False), nn.Linear(512, 512, bias=False))
    model[1].weight = model[0].weight
    model.cuda()(torch.ones(1, 512, device="cuda")).sum().backward()
    assert model[1].weight is model[0].weight
    assert model[0].weight.grad.is_cuda


def test_using_large_weights_on_the_host_is_an_assumption(card):
    out = torch.ones(2, 1024) @ nn.Linear(1024, 1024).weight
    assert (out.device.type, out.shape, card.report().launches) == ("cpu", (2, 1024), [])
    assert "no values on the host" in assumed(card)


def test_a_module_that_stays_on_the_host_can_be_trained_there(card):
    layer = nn.Linear(1024, 512)
    layer(torch.ones(2, 1024)).cuda().sum().backward()
    assert (layer.weight.grad.device.type, layer.weight.grad.shape) == ("cpu", (512, 1024))
    assert "used on the host are zeros" in assumed(card)
    assert nn.Linear(1024, 512).share_memory().weight.is_shared()


def test_a_long_ctc_loss_needs_only_its_lengths(card):
    scores, labels = unknown(1000, 32, 512).requires_grad_(), torch.ones(32, 50).long().cuda()
    nn.functional.ctc_loss(scores, labels, [1000] * 32, [50] * 32).backward()
    assert scores.grad.shape == scores.shape


def test_integers_and_small_tensors_keep_their_values(card):
    lengths = (torch.arange(2048, device="cuda")[None] < torch.tensor([[5], [9]]).cuda()).sum(1)
    assert lengths.tolist() == [5, 9]
    assert torch.linspace(0, 1, 3, device="cuda").tolist() == [0, 0.5, 1]
    assert assumed(card) == ""


def patched(positions):
    positions[:1] = torch.tensor([3])
    return positions


GUESSES = {
    "number": (lambda x: x.sum().item(), 1.0, "read as 1"),
    "condition": (lambda x: bool(x.sum() > 0), False, "taken as False"),
    "nan": (lambda x: bool(x.isnan().any()), False, "finite"),
    "infinite": (lambda x: bool(x.sum().isinf()), False, "finite"),
    "finite": (lambda x: bool(x.isfinite().all()), True, "finite"),
    "close": (lambda x: torch.allclose(x, x + 0), True, "all() of unknown"),
    "list": (lambda x: x[0, :2].tolist(), [0, 0], "as zeros"),
    "mask": (lambda x: x[x > 0].shape, (32,), "select every element"),
    "count": (lambda x: (x > 0).sum().item(), 32, "select every element"),
    "patched": (lambda x: patched(x.argmax(1)).tolist()[:2], [3, 3], "evenly"),
    "unique": (lambda x: x.unique().shape, (32,), "select every element"),
    "routing": (lambda x: x.topk(2).indices.flatten().bincount().tolist(), [4] * 4, "evenly"),
    "token": (lambda x: x[0].argmax().item(), 2, "evenly"),
}


@pytest.mark.parametrize("name", GUESSES)
def test_a_guess_is_reported_with_its_line(name, card):
    read, expected, text = GUESSES[name]
    assert read(unknown(8, 4)) == expected
    assert text in assumed(card)
    lines = {each.location for each in card.report().pytorch.assumptions}
    assert lines == {f"{__file__}:{read.__code__.co_firstlineno}"}


def test_a_guess_that_nothing_depends_on_is_not_reported(card):
    unknown(8, 4).max(1)
    assert assumed(card) == ""


def test_a_large_unknown_mask_selects_everything(card):
    x = unknown(4096, 4096)
    assert x[x > 0].shape == (4096**2,)
    assert "select every element" in assumed(card)


def test_unknown_values_are_not_printed(card):
    assert repr(unknown(2, 3)) == "tensor(..., size=(2, 3), device='cuda:0')"


def test_a_loop_that_waits_for_an_unknown_value_is_stopped(card, monkeypatch):
    monkeypatch.setattr("xpusim.frontends.pytorch.guesses.MAX_GUESSED_BRANCHES", 50)
    error = unknown(1)

    def converge():
        while not error < 1e-3:
            pass

    with pytest.raises(PreconditionNotMet, match=r"test_estimates.py:\d+ has tested a value"):
        converge()


@pytest.mark.parametrize("place", ["card", "copied", "cast", "host"])
def test_a_file_saved_from_unknown_values_is_warned_about(place, card, tmp_path):
    model = nn.Linear(1024, 1024).to("cpu" if place == "host" else "cuda")
    move = {"copied": torch.Tensor.cpu, "cast": lambda x: x.cpu().half()}.get(place, lambda x: x)
    state = {k: move(v) for k, v in model.state_dict().items()}
    with pytest.warns(UserWarning, match="model.pt was saved by an estimate"):
        torch.save(state, tmp_path / "model.pt")
    assert "model.pt was saved" in assumed(card)
    assert not torch.load(tmp_path / "model.pt", "cpu")["weight"].any()
    torch.save(torch.arange(3, device="cuda"), tmp_path / "known.pt")
    assert "known.pt" not in assumed(card)


def test_one_layer_may_be_larger_than_the_host():
    with runner.VirtualCard(overrides={"gm.size": "8 TiB"}, values=False):
        layer = nn.Linear(2**20, 2**20, bias=False).cuda()
        assert torch.cuda.memory_allocated() == layer.weight.nbytes == 2**42


@pytest.mark.parametrize("library", ["numpy", "safetensors.torch"])
def test_other_libraries_files_are_warned_about(library, tmp_path):
    module = pytest.importorskip(library)
    save_file = getattr(module, "save_file", None)  # bound before there is a card
    with runner.VirtualCard(values=False):
        x = unknown(2).cpu()
        with pytest.warns(UserWarning, match="may hold zeros"):
            save_file({"x": x}, tmp_path / "x") if save_file else module.save(tmp_path / "x", x)
