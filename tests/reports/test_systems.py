"""Reports of several cards, compared and drawn."""

from xpusim import devices, kernels, reports
from xpusim.reports.comparison import compare
from xpusim.reports.page import as_html, charts, roofline


def step(cards, spare_bytes=0):
    """Each card multiplies and then sums, and the last holds some more memory meanwhile."""

    def rank(comm):
        ctx = comm.ctx
        x = ctx.random((4096, 4096), "float16")
        spare = ctx.empty(spare_bytes * (comm.rank == cards - 1), "uint8")
        comm.all_reduce(kernels.call(ctx, "matmul", x, x))
        return spare

    first = devices.create("h100-sxm", cards=cards, values=False)
    devices.on_each_card(first.cards, rank)
    return reports.summarize(first)


def test_a_comparison_goes_by_the_worst_card():
    comparison = compare(step(2), step(2, spare_bytes=2**25), limit=0.05)
    (worse,) = comparison.regressions
    assert (worse.name, worse.before, worse.after) == ("gm peak", 2**26, 2**26 + 2**25)
    assert not [each.name for each in comparison.totals if each.name.startswith("card1")]


def test_more_cards_do_not_make_a_layer_slower():
    comparison = compare(two := step(2), four := step(4))
    assert [each.name for each in comparison.layers] == ["all_reduce"]
    hidden = next(each for each in comparison.totals if each.name == "not hidden")
    assert (hidden.before, hidden.after) == (two.system.exposed_us, four.system.exposed_us)


def test_the_page_tells_links_from_memory_and_repeats_from_copies():
    page = as_html(step(2))
    assert '<span class="key communication">a link</span>' in page
    assert 'class="meter communication"' in page
    assert "Left out: 3 that repeat another, only move data" in page


def test_a_product_has_the_same_place_on_the_roofline_on_any_card():
    def place(rank):
        first = devices.create("h100-sxm", cards=2, values=False)
        x = first.cards[rank].random((4096, 4096), "float16")
        kernels.call(first.cards[rank], "matmul", x, x)
        (point,) = roofline.layout(reports.summarize(first))["points"]
        return point["intensities"], point["rate"]

    assert place(0) == place(1)


def test_a_fetch_is_drawn_on_the_link_of_the_card_that_sends():
    first, second = devices.create("h100-sxm", cards=2, values=False).cards
    first.copy(first.empty(2**20), second.random(2**20))
    report = reports.summarize(first)
    tracks = charts.data(report, ["timeline"])["tracks"]
    assert [each["name"] for each in tracks if each["group"] == "link"] == ["card1_nvlink"]
    assert [card.links[0].sent_bytes for card in report.system.simulated] == [0, 2**22]
