"""Measurements as spreadsheets in different countries save them."""

from pathlib import Path

import pytest

from xpusim.memory.errors import InvalidArgument
from xpusim.studies.measurements import read_tables

HEADER = "source;device;dtype;batch;m;n;k;trans_a;trans_b;latency_us"


def table(*pairs):
    return "\n".join([HEADER, *(f"graph;a40;float16;1;{m};4096;64;0;1;{us}" for m, us in pairs)])


def numbers(folder, text):
    (folder / "rows.csv").write_text(text, encoding="utf-8")
    (read,) = read_tables([folder / "rows.csv"])
    return [(row.integer("m"), row.latency_us) for row in read.rows]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ([("16", "62,25")], [(16, 62.25)]),
        ([("16", "0,125"), ("16", "1400,125")], [(16, 0.125), (16, 1400.125)]),
        ([("16", "1,400"), ("16", "62,25")], [(16, 1.4), (16, 62.25)]),
        ([("16", "1,400"), ("16", "62.25")], [(16, 1400), (16, 62.25)]),
        ([("16", "1.400"), ("16", "62,25")], [(16, 1400), (16, 62.25)]),
        ([("4,096", "1,400")], [(4096, 1400)]),
        ([("4.096", "1.400")], [(4096, 1400)]),
        ([("1.000", "1.234.567,5")], [(1000, 1234567.5)]),
        ([("1,000", "12,34,567.5")], [(1000, 1234567.5)]),
        ([("4 096", "1\u202f400,5"), ("4'096", "1\u00a0400.5")], [(4096, 1400.5)] * 2),
        ([("16,00", "1,4E+03"), ("16.0", "+5.")], [(16, 1400), (16, 5)]),
        ([("\uff11\uff16", "\uff16\uff0e\uff15")], [(16, 6.5)]),
        ([("16", "5.125")], [(16, 5.125)]),
        ([("16", "1,2,3"), ("16", "1 40"), ("16", ",")], [(16, None)] * 3),
    ],
)
def test_numbers_are_read_where_the_file_shows_what_they_mean(tmp_path, written, meant):
    assert numbers(tmp_path, table(*written)) == meant


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([("16", "1,400")], "rows.csv:2: latency_us is '1,400', which may mean 1400 or 1.400"),
        ([("1,000", "7")], "rows.csv:2: m is '1,000', which may mean 1000 or 1;"),
        ([("16", "2,5"), ("16", "2.5"), ("16", "1.400")], "rows.csv:4: latency_us is '1.400'"),
    ],
)
def test_numbers_that_could_mean_two_things_are_refused(tmp_path, written, message):
    with pytest.raises(InvalidArgument, match=message):
        numbers(tmp_path, table(*written))


@pytest.mark.parametrize(
    "top",
    [
        "sep=;\r\n",
        '\ufeff"sep=;"\n',
        "Our A40, in March, warm\n\n",
        "sep=;\nResults;;;\nDevice;A40\n;;;\n",
        'A 19" rack\n"unclosed\n',
    ],
)
def test_lines_above_the_header_are_skipped_and_still_counted(tmp_path, top):
    assert numbers(tmp_path, top + table(("16", "62,25"))) == [(16, 62.25)]
    (read,) = read_tables([tmp_path])
    line = top.count("\n") + 2
    assert read.rows[0].where.endswith(f":{line}")


def test_headings_may_be_typed_and_repeated(tmp_path):
    text = table(("16", "5")).replace("latency_us", "Latency (\u00b5s)").replace("_", " ")
    assert numbers(tmp_path, f"{text}\n{text}") == [(16, 5)] * 2


def test_decimal_commas_are_scored_and_fitted_as_points_are(xpusim):
    text, results = table(("4096", "70"), ("16", "4,25"), ("2048", "36,1")), []
    for spelling in (text, text.replace(",", ".")):
        Path("rows.csv").write_text(spelling)
        scores = xpusim("validate", "rows.csv", "--predictions", "out").out
        assert xpusim("calibrate", "rows.csv", "-o", "fit.toml").status == 0
        results.append((scores, Path("out/rows.csv").read_text(), Path("fit.toml").read_text()))
    assert results[0] == results[1]
    assert "to 3 rows" in results[0][2]


@pytest.mark.parametrize("latency", ["6 us", "0", "-4", "inf"])
def test_a_latency_that_cannot_be_read_is_never_passed_over_in_silence(xpusim, latency):
    Path("some.csv").write_text(table(("16", "6"), ("32", latency)))
    Path("none.csv").write_text(table(("16", ""), ("32", latency)))
    problem = f".csv:3: latency_us is '{latency}'"
    scored = xpusim("validate", "some.csv")
    assert (scored.status, problem in scored.out) == (0, True)
    for refused in (xpusim("validate", ".", "--predictions", "o"), xpusim("calibrate", "some.csv")):
        assert (refused.status, problem in refused.err) == (2, True)
    assert sorted(path.name for path in Path().iterdir()) == ["none.csv", "some.csv"]


@pytest.mark.parametrize(
    "text",
    [table(("16", ""), ("32", "NaN")), table(("16", "6")).replace("latency_us", "time_ms")],
)
def test_a_table_with_no_latencies_is_predicted_and_says_so(xpusim, text):
    Path("rows.csv").write_text(text)
    outcome = xpusim("validate", "rows.csv")
    assert (outcome.status, "latency_us is blank or absent" in outcome.out) == (0, True)
