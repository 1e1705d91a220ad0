"""Hardware facts and coefficients are declared, shown, stored and promised apart."""

import ast
import re
import tomllib
from importlib import import_module
from itertools import pairwise, product
from pathlib import Path

import pytest

from xpusim.configs import SpecError, load_spec
from xpusim.configs.fields import Section
from xpusim.configs.files import BUILTIN, flatten
from xpusim.configs.fitted import fitted_tables
from xpusim.configs.loader import coefficient_keys
from xpusim.configs.specs import SPEC_BY_KIND

ROOT = Path(__file__).parents[2]
COEFFICIENTS = {key for model in SPEC_BY_KIND.values() for key in coefficient_keys(model)}


def listed_coefficients(path):
    return COEFFICIENTS.intersection(re.findall(r"^spec \w+: (.*)", path.read_text(), re.M))


PUBLIC = listed_coefficients(ROOT / "tests" / "released" / "surface-0.1.0.txt")
PUBLIC |= {key for key in COEFFICIENTS if key.startswith("energy.")}


@pytest.mark.parametrize("name", ["specs", "coefficients", "links", "stacks", "accuracy"])
def test_each_field_is_described_where_it_is_declared(name):
    module = import_module(f"xpusim.configs.{name}")
    tree = ast.parse(Path(module.__file__).read_text())
    tables = {
        title
        for title, each in vars(module).items()
        if isinstance(each, type) and issubclass(each, Section | tuple)
    }
    values = [
        (f"{table.name}.{field.target.id}", isinstance(following, ast.Expr))
        for table in tree.body
        if isinstance(table, ast.ClassDef)
        for field, following in pairwise([*table.body, None])
        if isinstance(field, ast.AnnAssign) and ast.unparse(field.annotation) not in tables
    ]
    assert values
    assert [field for field, is_described in values if not is_described] == []


def test_all_that_the_refit_writes_is_a_coefficient():
    levels = (level for name, level in fitted_tables().items() if name != "stack")
    keys = {key for level in levels for table in level.values() for key in flatten(table)}
    assert "sm.tail" in keys
    assert {key for key in keys - COEFFICIENTS if not key.startswith("accuracy.")} == set()


def test_built_in_files_keep_them_apart():
    for path in [*BUILTIN.glob("*.toml"), *BUILTIN.glob("families/*.toml")]:
        table = tomllib.loads(path.read_text())
        assert flatten(table.pop("coefficients", {})).keys() <= COEFFICIENTS, path.name
        assert not flatten(table).keys() & COEFFICIENTS, path.name


@pytest.mark.parametrize("text", ["[coefficients]\nsm.tail = 0.25", "[sm]\ntail = 0.25"])
def test_a_file_may_give_one_in_either_place(tmp_path, text):
    (path := tmp_path / "card.toml").write_text(
        f'extends = "t4"\n{text}\n[fitted]\n"sm.tail" = "x"'
    )
    spec = load_spec(path)
    assert (spec.sm.tail, spec.origin("sm.tail").note) == (0.25, "x")
    assert load_spec(path, {"sm.tail": 0.5}).sm.tail == 0.5


def test_but_not_in_both(tmp_path):
    (path := tmp_path / "card.toml").write_text("sm.tail = 0.5\ncoefficients.sm.tail = 0.25")
    with pytest.raises(SpecError, match=r"sm\.tail: is given twice"):
        load_spec(path)


def test_the_command_shows_them_apart(xpusim):
    facts, coefficients = xpusim("devices", "t4").out.split("Coefficients of the cost model")
    for key in ("sm.count", "gm.bandwidth", "l2.size"):
        assert (f"\n{key} " in facts, f"\n{key} " in coefficients) == (True, False)
    for key in ("sm.tail", "gm.efficiency", "l2.retention", "rows.steepness"):
        assert (f"\n{key} " in facts, f"\n{key} " in coefficients) == (False, True)


def test_only_listed_coefficients_are_promised():
    assert listed_coefficients(ROOT / "tests" / "surface.txt") == PUBLIC
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert [key for key in COEFFICIENTS - PUBLIC if key in pages] == []
    section = (ROOT / "docs" / "devices.md").read_text().split("## Coefficients")[1].split("##")[0]
    documented = {
        f"{table}.{name}"
        for cells in re.findall(r"^\| (`.*) \| (.*) \|$", section, re.M)
        for table, name in product(*(re.findall(r"`(\w+)`", cell) for cell in cells))
    }
    assert documented == PUBLIC
