"""Training on the card gives what the CPU gives, under CUDA's rules."""

import copy
import re
from pathlib import Path

import pytest

from xpusim import runner

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Last(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)[0]


class Packed(Last):
    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [5, 3, 2, 2])
        return nn.utils.rnn.pad_packed_sequence(self.inner(packed)[0])[0]


class Checkpointed(Last):
    reentrant = False

    def forward(self, x):
        from torch.utils.checkpoint import checkpoint

        return checkpoint(self.inner, x, use_reentrant=self.reentrant)


class Reentrant(Checkpointed):
    reentrant = True


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))


def images(*layers):
    return nn.Sequential(nn.Unflatten(2, (2, 4)), *layers)


MODELS = {
    "lstm": lambda: Last(nn.LSTM(8, 6, 2, bidirectional=True)),
    "projecting lstm": lambda: Last(nn.LSTM(8, 6, proj_size=3, bias=False)),
    "gru": lambda: Last(nn.GRU(8, 6, 2, batch_first=True)),
    "packed gru": lambda: Packed(nn.GRU(8, 6)),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
    "rms norm": lambda: nn.Sequential(nn.RMSNorm(8), mlp()),
    "checkpoint": lambda: Checkpointed(mlp()),
    "reentrant checkpoint": lambda: Reentrant(mlp()),
    "conv1d": lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=2), nn.InstanceNorm1d(4)),
    "conv2d": lambda: images(nn.Conv2d(4, 6, 2, bias=False), nn.BatchNorm2d(6), nn.Mish()),
    "transposed": lambda: images(nn.ConvTranspose2d(4, 6, 3, 2), nn.GroupNorm(2, 6), nn.PReLU()),
}


def train(model, device, optimizer=torch.optim.SGD, **options):
    model = copy.deepcopy(model).to(device)
    x = torch.linspace(-2, 2, 160).sin().mul(3).reshape(5, 4, 8).to(device).requires_grad_()
    optimizer = optimizer(model.parameters(), lr=0.05, **options)
    for _ in range(2):
        optimizer.zero_grad()
        model(x).sin().mean().backward()
        optimizer.step()
    return [each.detach().cpu() for each in (x.grad, *model.state_dict().values())]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_as_on_the_cpu(name, card):
    torch.manual_seed(0)
    model = MODELS[name]()
    torch.testing.assert_close(train(model, "cuda"), train(model, "cpu"), atol=1e-5, rtol=1e-4)
    assert not card.report().pytorch.unknown_operators


@pytest.mark.parametrize("device", ["kunlun-k200", "kunlun-r200", "kunlun-p800", "m40", "b200-sxm"])
def test_any_card_trains(device):
    model = nn.Sequential(MODELS["transformer"](), MODELS["conv2d"]())
    with runner.VirtualCard(device) as card:
        got = train(model, "cuda")
    torch.testing.assert_close(got, train(model, "cpu"), atol=1e-5, rtol=1e-4)
    assert card.report().pytorch.steady_step.device_us > 0


OPTIMIZERS = [(name, {}) for name in ("Adam", "AdamW", "RMSprop", "Adagrad", "NAdam", "RAdam")]
OPTIMIZERS += [("AdamW", {"fused": True}), ("SGD", {"fused": True, "momentum": 0.9})]
OPTIMIZERS += [("Adam", {"amsgrad": True, "foreach": False}), ("Adafactor", {})]
OPTIMIZERS += [("Adam", {"capturable": True})]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_optimizers(name, options, card):
    torch.manual_seed(0)
    model, kind = mlp(), getattr(torch.optim, name)
    got = train(model, "cuda", kind, **options)
    options = {key: value for key, value in options.items() if key != "capturable"}
    torch.testing.assert_close(got, train(model, "cpu", kind, **options), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("options", "kernel"), [({}, "_foreach"), ({"fused": True}, "_fused")])
def test_an_optimizer_takes_the_path_it_takes_on_a_card(options, kernel, card):
    train(mlp(), "cuda", torch.optim.AdamW, **options)
    names = {each.name for each in card.report().launches if each.step_phase == "optimizer"}
    assert any(name.startswith(f"aten::{kernel}_a") for name in names)
    assert "aten::addcdiv_" not in names


def attention_case(dtype, kv_heads=4, keys=6, mask=None, **options):
    return dtype, kv_heads, keys, mask, options


ATTENTION = {
    "flash": attention_case(torch.bfloat16, is_causal=True),
    "flash, shared keys": attention_case(torch.float16, 2, enable_gqa=True, scale=0.2),
    "efficient": attention_case(torch.float32, keys=9, is_causal=True),
    "efficient, bool mask": attention_case(torch.float16, mask=torch.bool),
    "efficient, learnt mask": attention_case(torch.float32, mask=torch.float32),
    "math": attention_case(torch.float64),
    "math, shared keys": attention_case(torch.float32, 1, enable_gqa=True),
}


@pytest.mark.parametrize("case", ATTENTION)
def test_attention_takes_a_cards_kernel_and_matches_its_formula(case, card):
    dtype, kv_heads, keys, mask_type, options = ATTENTION[case]
    torch.manual_seed(0)
    given = [torch.randn(2, 4, 6, 8), *torch.randn(2, 2, kv_heads, keys, 8)]
    given = [each.to(dtype) for each in given]
    if mask_type:
        given.append(torch.randn(6, keys) if mask_type != torch.bool else torch.eye(6).flip(0) < 1)

    def results(device, widen):
        inputs = [widen(each).to(device).requires_grad_(each.is_floating_point()) for each in given]
        out = F.scaled_dot_product_attention(*inputs, **options)
        learnt = [each for each in inputs if each.requires_grad]
        return [
            each.cpu().double() for each in (out, *torch.autograd.grad(out.sin().sum(), learnt))
        ]

    got = results("cuda", torch.clone)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        want = results("cpu", lambda each: each.double() if each.is_floating_point() else each)
    torch.testing.assert_close(got, want, atol=max(1e-5, 8 * torch.finfo(dtype).eps), rtol=0)
    fused = {each.name for each in card.report().launches if "attention" in each.name}
    name = f"aten::_scaled_dot_product_{case.partition(',')[0]}_attention"
    assert fused == (set() if "math" in case else {name, f"{name}_backward"})


def test_attention_drops_the_same_weights_in_backward(card):
    """With values that are an identity matrix, the result is the weights themselves."""
    q, k = torch.randn(2, 1, 1, 8, 8, device="cuda")
    v = torch.eye(8, device="cuda").expand(1, 1, 8, 8).requires_grad_()
    weights = F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)
    weights.backward(torch.eye(8, device="cuda").expand(1, 1, 8, 8))
    assert 10 < (weights == 0).sum() < 54
    torch.testing.assert_close(v.grad, weights.mT.detach())


def test_autocast_follows_the_lists_in_torchs_header():
    from xpusim.frontends.pytorch import autocast

    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()

    def listed(macro):
        body = header.partition(f"#define AT_FORALL_{macro}(_)")[2].partition("\n\n")[0]
        return set(re.findall(r"_\((\w+)", body))

    own = {name for name in autocast.LOWER_PRECISION if not name.startswith("cudnn_")}
    assert own == listed("LOWER_PRECISION_FP")
    assert listed("FP32_SET_OPT_DTYPE") == autocast.FLOAT32_RESULT
    assert listed("PROMOTE") == autocast.WIDEST


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_autocast_gives_cudas_types(dtype, card):
    x, low = torch.ones(4, 4, device="cuda"), dtype or torch.float16
    with torch.autocast("cuda", dtype):
        assert torch.is_autocast_enabled()
        half = x @ x
        narrow = [half, half.relu(), torch.dot(half[0], half[0])]
        wide = [half.softmax(0), F.layer_norm(half, [4]), half.sum(), half.exp(), half + x]
        wide += [torch.dot(half[0], x[0]), x.cpu() @ x.cpu(), F.mse_loss(half, half)]
        with torch.autocast("cuda", enabled=False):
            wide.append(x @ x)
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)
    assert [each.dtype for each in narrow] == [low] * len(narrow)
    assert [each.dtype for each in wide] == [torch.float32] * len(wide)
    assert (x @ x).dtype == torch.float32


def test_autocast_casts_a_weight_once_and_then_lets_it_go(card):
    layer, x = nn.Linear(64, 64, bias=False).cuda(), torch.ones(4, 64, device="cuda").half()
    layer(x.float())
    held, launches = torch.cuda.memory_allocated(), len(card.report().launches)
    with torch.autocast("cuda"):
        layer(layer(x))
        assert torch.cuda.memory_allocated() == held + 64 * 64 * 2
    assert torch.cuda.memory_allocated() == held
    assert [each.name for each in card.report().launches[launches:]].count("aten::copy_") == 1


@pytest.mark.parametrize("fused", [False, True])
def test_a_grad_scaler_skips_a_step_that_overflows(fused, card):
    layer, x = nn.Linear(4, 4).cuda(), torch.ones(2, 4, device="cuda")
    optimizer = torch.optim.Adam(layer.parameters(), fused=fused)
    scaler, changed = torch.amp.GradScaler("cuda", init_scale=2.0**15), []
    for _ in range(2):  # the gradient of each weight is twice the scale, and 65,536 overflows
        before = layer.weight.clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = layer(x).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        changed.append(not torch.equal(before, layer.weight))
    assert (changed, scaler.get_scale()) == ([False, True], 2.0**14)
    assert card.report().findings == []


def test_checkpointing_repeats_dropout_and_autocast(card):
    model = nn.Sequential(mlp(), nn.Dropout(0.5), mlp()).cuda()

    def gradient(model):
        torch.manual_seed(1)
        x = torch.ones(4, 8, device="cuda", requires_grad=True)
        with torch.autocast("cuda", torch.bfloat16):
            model(x).float().sum().backward()
        return x.grad

    assert torch.equal(gradient(Checkpointed(model)), gradient(model))


class Failing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, act):
        ctx.act = act
        return x.clone()

    @staticmethod
    def backward(ctx, above):
        return ctx.act(above), None


def interrupt(_):
    raise KeyboardInterrupt


FAILURES = {
    "raise": (lambda above: 1 / 0, ZeroDivisionError),
    "operator": (lambda above: above + above.new_ones(3), RuntimeError),
    "memory": (lambda above: above.new_empty(2**40), torch.OutOfMemoryError),
    "interrupt": (interrupt, KeyboardInterrupt),
}


@pytest.mark.parametrize("where", ["function", "hook", "accumulation", "checkpoint"])
@pytest.mark.parametrize("failure", FAILURES)
def test_an_exception_in_backward_is_raised_and_training_goes_on(failure, where, card):
    act, kind = FAILURES[failure]
    x = torch.ones(2, device="cuda", requires_grad=True)
    y = x * 2
    if where == "function":
        y = Failing.apply(y, act)
    elif where == "hook":
        y.register_hook(act)
    elif where == "accumulation":
        x.register_post_accumulate_grad_hook(act)
    else:
        y = Reentrant(lambda x: Failing.apply(x, act))(y)
    with pytest.raises(kind):
        y.sum().backward()
    fresh = torch.ones(2, device="cuda", requires_grad=True)
    (fresh * 3).sum().backward()
    assert fresh.grad.tolist() == [3, 3]


def test_running_out_of_memory_inside_torchs_own_backward():
    with runner.VirtualCard("t4", {"gm.size": "1 GiB"}, values=False):
        x = torch.ones(2**26, device="cuda", requires_grad=True)
        loss = x[:1].sum() + x[1:2].sum()
        with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 256\.00 MiB"):
            loss.backward()
