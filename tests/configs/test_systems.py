"""System specs: the built-in ones, the links that a group takes, and impossible topologies."""

from pathlib import Path

import pytest

from xpusim.configs import SpecError, builtin_names, load_spec, load_system
from xpusim.configs.system_files import system_names

SAMPLE = Path(__file__).parents[1] / "formats" / "system-1.toml"


def legs(group):
    return [(leg.name, leg.parts, round(leg.bandwidth / 1e9, 2)) for leg in group.legs]


def test_every_card_has_a_usual_system_of_several_nodes():
    cards = [name for name in builtin_names() if load_spec(name).kind != "cpu"]
    for system in (load_system(name, 32) for name in cards):
        assert (system.cards, system.nodes) == (32, 4)
        assert [leg.parts for leg in system.group().legs] == [8, 4]


@pytest.mark.parametrize("name", system_names())
def test_every_rate_of_a_built_in_system_has_a_note(name):
    system = load_system("t4", system=name)
    rates = [each for key, each in system.origins.items() if key.endswith(".bandwidth")]
    assert not [each for each in rates if each.note.startswith("no source")]
    assert system.group().local


def test_a_group_takes_the_narrowest_link_that_joins_it():
    system = load_system(system=SAMPLE)
    assert legs(system.group(2)) == [("bridge", 2, 300)]
    assert legs(system.group(2, first=1)) == [("bus", 2, 20)]
    assert legs(system.group(4)) == [("bus", 4, 20)]
    assert legs(system.group()) == [("bus", 4, 20), ("ethernet", 3, 10)]


def test_groups_that_run_side_by_side_share_a_nodes_adapter():
    system = load_system(system=SAMPLE)
    assert legs(system.group(3, stride=4)) == [("ethernet", 3, 2.5)]
    assert legs(system.group_of([0, 4, 8])) == [("ethernet", 3, 10)]
    assert legs(load_system("h100-sxm", 16).group())[1] == ("network", 2, 8 * 50)


@pytest.mark.parametrize(
    ("ranks", "link", "rate"),
    [
        (range(8), "xpulink", 128),
        (range(4), "xpulink", 96),
        ([0, 3, 4, 5, 6, 7], "xpulink", 64),
        ([3, 7], "xpulink", 32),
        ([3, 4], "pcie", 63),
        ([0, 1, 2, 4], "pcie", 63),  # card 4 has one wire, so no ring passes through it
    ],
)
def test_wired_cards_use_only_the_wires_between_them(ranks, link, rate):
    assert legs(load_system("kunlun-p800").group_of(ranks)) == [(link, len(ranks), rate)]


def test_a_users_card_and_system_extend_the_built_in_ones(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "h100-sxm"\ngm.size = "40 GiB"')
    assert load_system(tmp_path / "mine.toml").name == "hgx-h100"
    text = 'extends = "HGX-H100"\r\ncard = "mine.toml"\r\nLinks.Network.bandwidth = "25GB/s"\r\n'
    (tmp_path / "rack.toml").write_bytes(b"\xef\xbb\xbf" + text.encode())
    system = load_system(cards=16, system=tmp_path / "rack.toml")
    assert system.card.gm.size == 40 * 2**30
    assert legs(system.group(2, stride=8)) == [("network", 2, 25)]


@pytest.mark.parametrize(
    ("arguments", "text", "said"),
    [
        ("--cards 12", None, "nearest that would work are 8 and 16"),
        ("--cards 0", None, "a whole number, from 1"),
        ("--cards 1000000000000", None, "the most is 131,072"),
        ("--cards 2 -d xeon-8380", None, "is a CPU"),
        ("--cards 8 --attr cards=4 --attr stride=4", None, "needs 13 cards"),
        ("--system hgx-h10", None, "Did you mean 'hgx-h100'?"),
        ("--set system.links.nvlink.bandwith=1GB/s", None, "Did you mean 'bandwidth'?"),
        ("--cards 8", 'cards_per_node = 4\nlinks.a.kind = "pcie"', "Use at most 4 cards"),
        ("", 'cards_per_node = 4\nlinks.a = {kind = "pcie", cards = 2}', "no link joins cards 0-3"),
        ("", 'cards_per_node = 2\nlinks.a.kind = "nvlink"', "bandwidth is missing"),
        ("", 'cards_per_node = 2\nlinks.a = {kind = "pcie", wires = [[0, 2]]}', "from 0 to 1"),
        ("", 'cards_per_node = 2\nlinks.gm.kind = "pcie"', "a link's name"),
        ("", 'cards_per_node = 2\nlinks = [{kind = "pcie"}]', "write a link as"),
        ("", 'links.a.kind = "pcie"', "cards_per_node: is missing"),
        ("", "schema_version = 2", "reads version 1"),
        ("", 'kind = "gpu"', "give it as --device"),
        ("--system h100-sxm", None, "is one device"),
        ("--set links.nvlink.latency=1us", None, "write it as system.links.nvlink.latency"),
        ("--cards 8 --set system.nodes=2", None, "hold 16 cards, not 8"),
        ("", "cards = 8", "Give cards_per_node and nodes"),
        ("", 'cards_per_node = 2\nlinks.a.kind = "InfiniBand"', "Did you mean 'network'?"),
        ("", 'cards_per_node = 2\nlinks.a = {kind = "pcie", cards = 72}', "cards_per_node = 72"),
        ("", 'cards_per_node = 2\nlinks.a = {kind = "pcie", wires = [0, 1]}', "a pair of cards"),
        ("", 'cards_per_node = 3\nlinks.a = {kind = "pcie", wires = [[0, 1], [1, 2]]}', "no ring"),
    ],
)
def test_an_impossible_system_is_refused_with_the_fix(xpusim, tmp_path, arguments, text, said):
    if text:
        (tmp_path / "rack.toml").write_text(text)
        arguments += " --system rack.toml"
    command = "estimate all_reduce -d h100-sxm --shape x=64 --json out.json"
    outcome = xpusim(*command.split(), *arguments.split())
    assert (outcome.status, said in " ".join(outcome.err.split())) == (2, True), outcome.err
    assert not (tmp_path / "out.json").exists()


def test_a_system_is_not_taken_for_a_device():
    with pytest.raises(SpecError, match="give it as --system"):
        load_spec(SAMPLE)


@pytest.mark.parametrize("name", [n for n in system_names() if not n.startswith(("pcie", "meas"))])
def test_a_built_in_board_comes_with_its_own_card(name):
    assert load_system(system=name).card.host.system == name
