"""Each bug is found at its line, and what only looks like it is not."""

import inspect
from pathlib import Path

import pytest

from xpusim import runner
from xpusim.devices import FindingError

torch = pytest.importorskip("torch")
F = torch.nn.functional


def ones(*shape):
    return torch.ones(*shape, device="cuda")


def ids(*values):
    return torch.tensor(values, device="cuda")


def reading_empty(fixed):
    total = (torch.zeros if fixed else torch.empty)(4, device="cuda")
    total += 1  # uninitialized-read


def reading_an_unwritten_column(fixed):
    table = torch.empty(100, 3, device="cuda")
    for column in range(3 if fixed else 2):
        table[:, column] = 1
    table[:, :2].sum()
    table.sum()  # uninitialized-read


def reading_a_copy_of_empty(fixed):
    weight = torch.empty(4, 4, device="cuda").half().t().contiguous()
    if fixed:
        torch.nn.init.xavier_uniform_(weight)
    weight @ weight  # uninitialized-read


def downloading_empty(fixed):
    out = torch.empty(4, 4, device="cuda")
    torch.addmm(out, ones(4, 4), ones(4, 4), beta=0, out=out if fixed else None)
    out.cpu()  # uninitialized-read


def reading_past_the_cache(fixed):
    cache = torch.empty(1, 2, 8, 8, device="cuda")
    cache[:, :, :3] = 1
    seen = cache[:, :, : 3 if fixed else 4]
    F.scaled_dot_product_attention(ones(1, 2, 1, 8), seen, seen)  # uninitialized-read


def a_parameter_that_was_never_initialised(fixed):
    module = torch.nn.Module()
    module.small, module.large = (torch.nn.Parameter(torch.empty(n, 600)) for n in (4, 600))
    for each in module.parameters() if fixed else ():
        torch.nn.init.normal_(each)
    module.cuda()
    module.small.sum()  # uninitialized-read
    module.large.sum()  # uninitialized-read


def filling_only_some_rows_by_index(fixed):
    out = torch.empty(4, 2, device="cuda")
    out[ids(0, 2)] = 1
    out.index_select(0, ids(2, 0)).sum()
    out[ids(0, 1, 2, 3) % 2 == int(fixed)] = ones(2, 2)
    out[ids(3)]  # uninitialized-read


def reading_the_new_half_of_a_cache(fixed):
    cache = ones(2, 4)
    cache = torch.cat([cache, torch.empty_like(cache)], 1)
    cache[:, : 4 if fixed else 5].sum()  # uninitialized-read


def reading_past_a_resize(fixed):
    ones(4).resize_(400)[: 4 if fixed else 5].sum()  # uninitialized-read


def two_streams_writing_one_row(fixed):
    out, rows, side = ones(4, 2), ids([0, 2], [1, 3 if fixed else 2]), torch.cuda.Stream()
    values = ones(2, 2)
    torch.cuda.synchronize()
    out[rows[0]] = values
    with torch.cuda.stream(side):
        out[rows[1]] = values  # write-write-race
    torch.cuda.synchronize()


def prefetching_a_module(fixed):
    layer, side, x = torch.nn.Linear(4, 4, bias=False), torch.cuda.Stream(), ones(1, 4)
    with torch.cuda.stream(side):
        layer.to("cuda", non_blocking=True)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    layer(x)  # read-write-race


def reading_an_offloaded_weight_early(fixed):
    layer = torch.nn.Linear(4, 4).cuda()
    layer.to("cpu", non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    layer.weight.sum()  # missing-wait


def reading_a_weight_offloaded_by_hand_early(fixed):
    layer = torch.nn.Linear(4, 4).cuda()
    layer.weight.data = layer.weight.data.to("cpu", non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    layer.weight.sum()  # missing-wait


def using_a_pending_number_on_the_card(fixed):
    total = ones(4).sum().to("cpu", non_blocking=True)
    torch.full_like(total, 1), total.type(), torch.ones(1).view_as(total)
    if fixed:
        torch.cuda.synchronize()
    ones(4) * total  # missing-wait


def no_wait_for_the_side_stream(fixed):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = ones(8)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    x.sum()  # read-write-race


def an_event_recorded_too_early(fixed):
    side, early, late = torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.Event()
    x = ones(8)
    early.record()
    x *= 2
    late.record()
    side.wait_event(late if fixed else early)
    with torch.cuda.stream(side):
        x.add_(1)  # write-write-race


def overwriting_what_a_stream_reads(fixed):
    x, side = ones(2, 8), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        x[:, :4].sum()
    x[:, 4 if fixed else 3 :].zero_()  # read-write-race


def an_item_from_another_stream(fixed):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        total = ones(8).sum()
    while fixed and not side.query():
        pass
    total.item()  # read-write-race


def reading_a_download_early(fixed):
    on_host = ones(8).to("cpu", non_blocking=True)
    assert on_host.shape == (8,)
    if fixed:
        torch.cuda.synchronize()
    on_host.numpy()  # missing-wait


def reading_a_pinned_row_early(fixed):
    rows, done = torch.zeros(2, 8, pin_memory=True), torch.cuda.Event()
    rows[0].copy_(ones(8), non_blocking=True)
    done.record()
    rows[1].sum()
    if fixed:
        done.synchronize()
    print(rows[0, :2])  # missing-wait


def refilling_a_pinned_buffer_early(fixed):
    staging = torch.zeros(2, 8).pin_memory()
    staging[0].cuda(non_blocking=True)
    staging[0].sum()
    staging[int(fixed)] = 1  # missing-wait


def uploading_a_download_on_another_stream(fixed):
    side, parked = torch.cuda.Stream(), torch.empty(8, pin_memory=True)
    parked.copy_(ones(8), non_blocking=True)
    with torch.cuda.stream(None if fixed else side):
        parked.cuda(non_blocking=True)  # read-write-race


def freeing_what_a_stream_uses(fixed):
    x, side = ones(8), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.sum()
    if fixed:
        x.record_stream(side)
    del x  # use-after-free
    ones(8)


def rebinding_a_prefetched_batch(fixed):
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    batch = None
    for _ in range(3):
        with torch.cuda.stream(side):
            coming = torch.ones(8).pin_memory().cuda(non_blocking=True)
        main.wait_stream(side)
        batch = coming  # use-after-free
        batch.sum()
        if fixed:
            side.wait_stream(main)


def a_token_past_the_table(fixed):
    F.embedding(ids(0, 4 if fixed else 5), ones(5, 2))  # out-of-bounds-read


def a_label_past_the_classes(fixed):
    F.cross_entropy(ones(2, 5), ids(1, -100 if fixed else -1))  # out-of-bounds-read


def a_negative_index(fixed):
    ones(5)[ids(-5 if fixed else -6)]  # out-of-bounds-read


def gathering_past_the_end(fixed):
    ones(2, 3).gather(1, ids([0], [2 if fixed else 3]))  # out-of-bounds-read


def scattering_past_the_end(fixed):
    F.one_hot(ids(2 if fixed else 3), 3)  # out-of-bounds-write


def putting_past_the_end(fixed):
    ones(3, 2)[[0, 2 if fixed else 3]] = 0  # out-of-bounds-write


def overflowing_a_product(fixed):
    x = torch.full((4, 4), 200.0, device="cuda")
    with torch.autocast("cuda", torch.bfloat16 if fixed else torch.float16):
        y = x @ x  # non-finite
        (y - y).relu()


def overflowing_in_place(fixed):
    x = torch.full((4,), 300.0, device="cuda").half()
    x.mul_(2 if fixed else x)  # non-finite


def overflowing_a_cast(fixed):
    x = torch.full((4,), 6e4 if fixed else 7e4, device="cuda")
    x.half().softmax(0)  # non-finite


def overflowing_in_backward(fixed):
    x = torch.full((4,), 1 if fixed else 1e-6, device="cuda").half().requires_grad_()
    y = x.log()  # non-finite
    y.sum().backward()


FAULTS = [
    each
    for each in list(globals().values())
    if inspect.isfunction(each) and "fixed" in inspect.signature(each).parameters
]


def findings_of(program, *arguments, values=True):
    with runner.VirtualCard(values=values, checks="collect") as card:
        program(*arguments)
    found = card.report().findings
    return {(each.kind, Path(each.location).name) for each in found}


@pytest.mark.parametrize("values", [True, False], ids=["run", "estimate"])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_fault_is_found_at_its_line_and_its_twin_is_clean(fault, values):
    lines, first = inspect.getsourcelines(fault)
    marked = {
        (line.partition("  # ")[2].strip(), f"{Path(__file__).name}:{number}")
        for number, line in enumerate(lines, first)
        if "  # " in line
    }
    needs_values = fault.__name__.startswith("overflowing")
    assert findings_of(fault, False, values=values) == (marked if values >= needs_values else set())
    assert findings_of(fault, True, values=values) == set()


def masks_in_float16():
    scores, keep = -ones(4, 4).half() * 100, ones(4, 4).bool().tril()
    least = torch.finfo(torch.float16).min
    keep.half().log()
    scores.masked_fill(~keep, -torch.inf).softmax(1)
    (scores + torch.where(keep, 0, least).half()).softmax(1)
    torch.full((4,), torch.finfo(torch.float32).min, device="cuda").half()


def filling_empty_by_index():
    out, order = torch.empty(3, device="cuda"), ids(2, 0, 1)
    out[order] = ones(3)
    torch.empty_like(order).scatter_(0, order, order).sum()
    return out.sum()


def freeing_and_then_waiting():
    x, side = ones(8), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.sum()
    del x
    successor = torch.empty(8, device="cuda")
    torch.cuda.current_stream().wait_stream(side)
    successor.zero_()


def a_branch_on_a_side_stream():
    layers = [torch.nn.Linear(8, 8).cuda() for _ in "ab"]
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    optimizer = torch.optim.SGD([p for each in layers for p in each.parameters()])
    for _ in range(3):
        x = ones(4, 8)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            aside = layers[0](x)
        own = layers[1](x)
        main.wait_stream(side)
        (own * aside).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def a_blocking_copy_to_pageable_memory():
    torch.zeros(8).copy_(ones(8), non_blocking=True).sum()


@pytest.mark.parametrize(
    "program",
    [
        masks_in_float16,
        filling_empty_by_index,
        freeing_and_then_waiting,
        a_branch_on_a_side_stream,
        a_blocking_copy_to_pageable_memory,
    ],
)
def test_a_sound_idiom_has_no_finding(program):
    assert findings_of(program) == set()


def test_backward_runs_on_the_stream_of_its_forward(card):
    a_branch_on_a_side_stream()
    backward = [each for each in card.report().launches if each.step_phase == "backward"]
    assert {each.stream for each in backward if each.name == "aten::mm"} == {"stream0", "stream1"}


def test_a_finding_raises_in_a_block_by_default(card):
    with pytest.raises(FindingError, match=r"torch\.zeros"):
        reading_empty(False)


def test_kinds_can_be_allowed_or_all_left_unchecked():
    for options in ({"allow": ["uninitialized-read"]}, {"checks": "off"}):
        with runner.VirtualCard(**options) as card:
            reading_empty(False)
        assert card.report().findings == []


def test_a_stray_index_fails_the_next_wait_as_on_a_card():
    with runner.VirtualCard(checks="collect"):
        total = ones(5)[ids(5)].sum()
        with pytest.raises(RuntimeError, match="device-side assert triggered"):
            total.item()
