"""Spec files and overrides as people write them."""

import os
import re
from pathlib import Path

import pytest

from xpusim.configs import SpecError, load_spec

BASE = 'extends = "kunlun-r200"\n'


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("key", "spellings", "expected"),
    [
        ("l3.size", ["16 MiB", "16MiB", " 16 mib ", "16384 KiB", "16_777_216", 2**24], 2**24),
        ("l3.size", ["1.5 MB", "1500 kB", "1.5e6", "1500000 bytes"], 1_500_000),
        ("gm.bandwidth", ["512GB/s", "512 GB / s", "0.512 TB/s", "512 GBps"], 512e9),
        ("clock", ["1.3 GHz", "1300MHz", "1.3 ghz"], 1.3e9),
        ("launch.start", ["2.5 us", "2.5 \N{MICRO SIGN}s", "2500ns", "0.0025 ms"], 2.5e-6),
    ],
)
def test_units_as_typed(key, spellings, expected):
    for spelling in spellings:
        value = load_spec("kunlun-k200", {key: spelling})
        for name in key.split("."):
            value = getattr(value, name)
        assert value == expected, spelling


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        *(("l3.size", text, "ambiguous") for text in ["16 M", "16 Mb", "1,5 MiB", "16 GHz"]),
        *(("gm.bandwidth", text, "ambiguous") for text in ["512", "512 Gb/s", "512 GB"]),
        ("clock", 1.3, "ambiguous"),
        ("l3.size", "1.5", "whole number"),
        ("l3.size", "-1 MiB", "impossible"),
        ("gm.size", 0, "impossible"),
        ("gm.bandwidth", "0 GB/s", "impossible"),
        ("gm.efficiency", float("nan"), "impossible"),
        ("gm.alignment", 48, "power of two"),
        ("cluster.count", 0, "impossible"),
        ("cluster.count", True, "number"),
        ("index_bits", 48, "32 or 64"),
        ("l3.sise", 0, "Did you mean 'l3.size'"),
        ("l3", 0, "is a table"),
    ],
)
def test_a_bad_figure_names_its_field(key, value, cause):
    with pytest.raises(SpecError, match=f"{re.escape(key)}: .*{cause}"):
        load_spec("kunlun-r200", {key: value})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'extends = "kunlun-r20"', "extends: .*Did you mean 'kunlun-r200'"),
        (b'extend = "kunlun-r200"', "Did you mean 'extends'"),
        (b'extends = "card.toml"', r"extends: .*cycle \(card.toml -> card.toml\)"),
        (b'extends = "other"', r"extends: .*cycle \(card.toml -> other.toml -> card.toml\)"),
        (b'kind = "xpu"', "clock: is missing"),
        (b"schema_version = 2", "schema_version"),
        (b"[l3]\nsize = 16 MiB", "not valid TOML.*line 2"),
        (b"l3.size = 1\nL3.Size = 2", "l3.size: is given twice"),
        (BASE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_gives_the_cause(content, message):
    Path("other.toml").write_text('extends = "card.toml"')
    Path("card.toml").write_bytes(content)
    with pytest.raises(SpecError, match=message):
        load_spec("card.toml")


def test_a_file_saved_on_windows_in_any_letter_case():
    text = 'Extends = "Kunlun-R200"\r\n[L3]\r\nSize = "8 MIB"\r\n'
    Path("card.toml").write_text(text, encoding="utf-8-sig", newline="")
    assert load_spec("card.toml").l3.size == 8 * 2**20


def test_extends_is_relative_to_the_file_and_the_nearest_figure_wins():
    Path("cards/parts").mkdir(parents=True)
    Path("cards/parts/base.toml").write_text(
        BASE + 'source = "a talk"\nclock = "1 GHz"\npower = 90\nl3.size = 64\ngm.size = 640'
    )
    Path("cards/mine.toml").write_text(
        'extends = "parts/base.toml"\nl3.size = 128\ngm.size = 1280\npower = 80\nsdnn.count = 3\n'
        '[sources]\nl3 = "a manual"\n[assumed]\npower = "a guess"'
    )
    spec = load_spec("cards/mine.toml", {"gm.size": 2560})
    assert (spec.name, spec.clock, spec.l3.size, spec.gm.size) == ("mine", 1e9, 128, 2560)
    assert spec.gm.bandwidth == 512e9
    for key, basis, note in [
        ("clock", "sourced", "a talk"),
        ("l3.size", "sourced", "a manual"),
        ("power", "assumed", "a guess"),
        ("sdnn.count", "assumed", "no source given"),
        ("l3.bandwidth", "assumed", "no figure is published"),
        ("gm.size", "override", "this run"),
    ]:
        assert spec.origin(key).basis == basis
        assert note in spec.origin(key).note


def test_a_changed_file_is_read_again_though_its_size_and_time_are_the_same():
    Path("card.toml").write_text('extends = "base.toml"')
    for count in (3, 4, 3):
        Path("base.toml").write_text(f"{BASE}sdnn.count = {count}")
        os.utime("base.toml", ns=(0, 0))
        assert load_spec("card.toml", {"l3.size": 0}).sdnn.count == count


def test_an_override_leaves_no_trace_in_the_next_load():
    load_spec("t4", {"sm.count": 3, "sm.tail": 0.125, "name": "mine"})
    spec = load_spec("t4", {"cache": "warm"})
    assert (spec.name, spec.sm.count, spec.origin("sm.tail").basis) == ("t4", 40, "fitted")
    assert spec.overrides == {"cache": "warm"}
