"""Writes the API reference, and the snapshot of everything public: python scripts/surface.py

The tests fail when either differs from the code, so a change to the surface shows in review.
They also hold the code to each release's snapshot in tests/released, which this never writes.
"""

import dataclasses
import html
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from importlib import import_module
from itertools import groupby
from pathlib import Path
from types import ModuleType

import typer.main
from pydantic import BaseModel

from xpusim.cli.app import app
from xpusim.configs import builtin_names
from xpusim.configs.loader import coefficient_keys, keys_of
from xpusim.configs.serving import software_names
from xpusim.configs.specs import SPEC_BY_KIND
from xpusim.configs.stacks import stack_names
from xpusim.devices.vendor.xdnn.table import declarations
from xpusim.frontends.cpp.headers import signature
from xpusim.kernels.registry import REGISTRY
from xpusim.models.passes import PASSES
from xpusim.puzzles.marks import MarkSheet
from xpusim.reports import Report, glossary
from xpusim.reports.serving import ServingReport
from xpusim.runner.options import Options
from xpusim.runner.serving_options import ServingOptions
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.rows import RESERVED, SERVING_COLUMNS

ROOT = Path(__file__).parent.parent
FIRST_RELEASE = ROOT / "tests" / "released" / "surface-0.1.0.txt"
PACKAGES = [
    "runner",
    "reports",
    "devices",
    "kernels",
    "kernels.tiles",
    "testing",
    "puzzles",
    "memory",
    "sim",
    "configs",
    "cli",
]
# The members that are promised. A class that is listed here is got from xpusim, not constructed,
# unless its list starts with (). Those of any other class are its fields.
MEMBERS = {
    "Buffer": "dtype level address size reinterpret view numpy",
    "Context": "spec device host checks current_stream last_error cpu_fallback blacklist empty "
    "random to_device to_host malloc free move guard copy submit stream on synchronize expect "
    "int32 allow note preparing measure reset_trace cards",
    "Communicator": "ctx rank size all_reduce all_gather reduce_scatter all_to_all broadcast send "
    "recv barrier grouped subgroup",
    "CPUContext": "() onednn_layout",
    "GPUContext": "()",
    "XPUContext": "()",
    "DType": "name itemsize is_float numpy",
    "Event": "",
    "Finding": "kind severity message location hint count operator launch buffer allocated_at "
    "released_at program",
    "Guard": "alloc alloc_l3 alloc_l3_or_gm shortage",
    "Measurement": "",
    "MemoryDesc": "() dims channels_last block tag",
    "Model": "() run",
    "Ref": "shape strides size dtype at",
    "Region": "buffer shape strides layout dtype size numpy",
    "Report": "errors to_json to_csv to_html to_trace show",
    "Status": "code call reason",
    "Stream": "name record wait",
    "SystemSpec": "cards group group_of",
    "Tensor": "shape dtype layout lod ndim size nbytes buffer initialized uninitialized region "
    "reshape with_layout with_lod numpy strides is_contiguous permute narrow broadcast_to",
    "Tile": "shape dtype to T reshape broadcast_to item",
}
INTRODUCTION = """# API reference

This page lists every public name in Python. To run or estimate something, start with
[`xpusim.runner`](#xpusimrunner). To write a kernel, start with [`xpusim.devices`](#xpusimdevices),
whose `create` gives a *context*: your program's handle on one device, called `ctx` below. The
[glossary](glossary.md) defines the other terms.

Later releases keep these names working. The same holds for the command line, the operators that
`xpusim kernels` lists, and the keys of reports, specs, sweep files and sweep results. Any other
module, name or attribute is internal, and so is any coefficient of a spec that
[Devices](devices.md#coefficients) does not list.

Three objects have public members that the tables below do not show:

- A `Report` has an attribute for each key of [the JSON report](command-line.md#the-json-report).
- `ctx.checks` has `findings`, `errors`, `clear()`, `collecting()` and `finish()`.
- `ctx.device` has `values`, which says whether the device computes values. You may also pass it
  to a context's constructor, to make a second context on the same device.

`runner.run`, `runner.estimate` and `runner.Model` take these keyword options, most of which match
an option of the [command line](command-line.md):

| Option | On the command line |
|---|---|
| `inputs`: arrays and `Shaped`s by name | `--inputs`, `--input`, `--shape` |
| `attrs`, `dims`, `layouts`, `overrides`: mappings | `--attr`, `--dim`, `--layout`, `--set` |
| `load`, `allow`, `on_cpu`, `no_pass`: lists | The option of that name |
| `cut_from`, `cut_to`: lists; `assume`: a mapping | The option of that name |
| `skip_unknown=True` | `--skip-unknown` |
| `cards`, `system`, for [several cards](systems.md) | The option of that name |
| `seed`, `precision`, `l3_plan`, `layer_errors`, `rtol`, `atol` | The option of that name |
| `expected`: arrays by name | `--expect` |
| `cpu_fallback=False`, `checks=False` | `--no-fallback`, `--no-checks` |
| `train`, `autocast`, for a [PyTorch module](pytorch-modules.md) | The option of that name |
| `what_if=False` | None. It skips working out what each graph pass saves, and other sizes of L3. |
| `what_if=True`, for a PyTorch module | `--largest-batch` |
| `progress` | None. It is a function, called with the number of nodes done and their total. |
"""


PRIMITIVES = """# XDNN primitives

A *primitive* is one function of XDNN, the Kunlun cards' kernel library. Each takes a context
first, which is left out below, and returns a status. [C++](cpp.md) calls it as `xpu::name<T>(ctx,
...)`. [Python](writing-kernels.md) calls it as `xdnn.name(ctx, ...)` with the same arguments;
there the pointers' types stand for the template arguments, and `multiply="int16"` for `TGEMM`.

XDNN is closed, and none of this was checked on a card. **Every meaning is inferred**, from the
primitive's name and from its callers in Paddle and Paddle-Lite. The arguments follow public copies
of XDNN's headers, but those of a primitive with a dagger (†) may rest on its callers alone, or on
analogy. A primitive that turns out to differ from the vendor's will be corrected, and you can [add
or replace one](cpp.md#adding-a-primitive).

| Type | What it takes |
|---|---|
| `Ints` | A `vector<int64_t>`, a `vector<int>` or a braced list |
| `IntLists` | A vector of those |
| `IntVector` | A `VectorParam` of integers: the host's values, and any copy on the card |
| `vector<T>&`, `int&` | A result for the host. In Python it is a list, which the primitive fills. |
| `Activation_t` | In Python, an `xdnn.Activation`, or a pair of that and its slope |
| A max buffer | `ctx->max_ptr_size()` floats on the card, which hold a tensor's largest magnitude |
"""


def call_form(name: str, function: object) -> str:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return name
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    text = str(inspect.Signature(bare)).replace(", /", "").replace("/, ", "").replace("(/)", "()")
    return name + re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", text).replace("<factory>", "...")


def summary(thing: object) -> str:
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    first = inspect.cleandoc(text or "").partition("\n\n")[0].replace("\n", " ")
    is_automatic = first.startswith(f"{getattr(thing, '__name__', '')}(")
    return "" if is_automatic else first.replace("|", "\\|").replace("*", "\\*")


def class_rows(name: str, cls: type) -> Iterator[tuple[str, str]]:
    if issubclass(cls, Enum):
        values = (f"`{m.name}`" + (f" {m.value}" if isinstance(m.value, int) else "") for m in cls)
        yield name, ", ".join(values)
    elif issubclass(cls, BaseException):
        yield name, summary(cls) or f"An exception that subclasses `{cls.__bases__[-1].__name__}`."
    elif name in MEMBERS or issubclass(cls, BaseModel):
        members = MEMBERS.get(name, "").split()
        made = call_form(name, cls) if members[:1] == ["()"] else name
        methods = [each for each in members if callable(getattr(cls, each, None))]
        fields = [each for each in members if each not in (*methods, "()")]
        source = "".join(
            inspect.getsource(base) for base in cls.__mro__ if "xpusim" in base.__module__
        )
        assert all(re.search(rf"\b{each}\b", source) for each in fields), name
        has = f" Has {', '.join(f'`{each}`' for each in fields)}." if fields else ""
        yield made, (summary(cls) + has).strip()
        for each in methods:
            yield call_form(f"{name}.{each}", getattr(cls, each)), summary(getattr(cls, each))
    else:
        yield call_form(name, cls), summary(cls)


def sections(title: str, module: ModuleType) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    rows, constants, modules = [], [], []
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            modules.append((f"{title}.{name}", thing))
        elif inspect.isclass(thing) and thing.__module__.startswith("xpusim"):
            rows += class_rows(name, thing)
        elif inspect.isfunction(thing):
            rows.append((call_form(name, thing), summary(thing)))
        else:
            constants.append(name)
    yield title, rows + ([("`, `".join(constants), "Constants.")] if constants else [])
    for each in modules:
        yield from sections(*each)


def every_section() -> Iterator[tuple[str, list[tuple[str, str]]]]:
    for package in PACKAGES:
        yield from sections(f"xpusim.{package}", import_module(f"xpusim.{package}"))


def reference() -> str:
    parts = [INTRODUCTION]
    for title, rows in every_section():
        if title.endswith(".xdnn"):
            rows = [row for row in rows if row[0].partition("(")[0] not in declarations()]
            rows.append(("relu`, `transpose", "These and the other [primitives](primitives.md)."))
        lines = "".join(f"| `{form}` | {text} |\n" for form, text in rows if text)
        if familiar := ", ".join(f"`{form}`" for form, text in rows if not text):
            assert title.endswith(".tiles"), f"These need a docstring: {familiar}"
            lines += f"| {familiar} | Named as in Triton; see [Tile kernels](tiles.md). |\n"
        parts.append(f"## {title}\n\n| Name | Meaning |\n|---|---|\n{lines}")
    return "\n".join(parts)


def primitives() -> str:
    """A section for each family, under the first line of its module's docstring."""
    families: dict[str, str] = {}
    for each in sorted(declarations().values(), key=lambda each: each.name):
        form = signature(each).replace("Context* ctx, ", "").replace("typename ", "")
        form = re.sub(r"^(?:template (<.*?>) )?int (\w+)", r"\2\1", form)
        form = re.sub(r"const (\S+(?: \S+>)?)&|std::", r"\1", form).replace("std::", "")
        alias = f" In Python it is `{each.name}`." * (each.name != each.cpp_name)
        row = f"| `{form}`{' †' * each.inferred} | {summary(each.function)}{alias} |\n"
        families[each.function.__module__] = families.get(each.function.__module__, "") + row
    sections = (
        f"## {name.rpartition('.')[2].replace('_', ' ').capitalize()}\n\n"
        f"{summary(import_module(name))}\n\n| Primitive | Meaning |\n|---|---|\n{rows}"
        for name, rows in sorted(families.items())
    )
    return "\n".join([PRIMITIVES, *sections])


def record_keys(schema: dict) -> Iterator[str]:
    for name, record in {"Report": schema, **schema["$defs"]}.items():
        if "properties" in record:
            yield f"report {name}: {' '.join(record['properties'])}"


def public_classes(title: str, module: ModuleType) -> Iterator[tuple[str, type]]:
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from public_classes(f"{title}.{name}", thing)
        elif inspect.isclass(thing) and thing.__module__.startswith("xpusim"):
            yield f"{title}.{name}", thing


def class_members() -> Iterator[str]:
    """What the reference promises of a class in words: values, bases or attributes."""
    titles = [f"xpusim.{package}" for package in PACKAGES]
    classes = dict(each for title in titles for each in public_classes(title, import_module(title)))
    for name, cls in classes.items():
        if issubclass(cls, Enum):
            members = [f"{key}={each.value}" for key, each in cls.__members__.items()]
            yield f"values of {name}: {' '.join(members)}"
        elif issubclass(cls, BaseException):
            bases = [
                b for b in cls.__mro__[1:] if b.__module__ == "builtins" or b in classes.values()
            ]
            yield f"bases of {name}: {' '.join(base.__name__ for base in bases[:-2])}"
        elif members := MEMBERS.get(cls.__name__, "").removeprefix("()").split():
            yield f"members of {name}: {' '.join(members)}"


def command_form(name: str, command: object) -> str:
    """As a call: its arguments by position, and each long option as a keyword."""
    arguments, options = [], []
    for each in command.params:
        default = "" if each.required else f"={each.default!r}"
        if each.param_type_name == "argument":
            arguments.append(each.name + default)
        options += [o[2:].replace("-", "_") + default for o in each.opts if o.startswith("--")]
    return f"command {name}({', '.join(arguments + ['*'] * bool(options) + options)})"


def spec_keys() -> Iterator[str]:
    """Every fact and setting, but only the coefficients of energy and of the first release."""
    released = FIRST_RELEASE.read_text(encoding="utf-8").splitlines()
    for kind, model in SPEC_BY_KIND.items():
        for key in keys_of(model):
            line = f"spec {kind}: {key}"
            if key not in coefficient_keys(model) or key.startswith("energy.") or line in released:
                yield line


def snapshot() -> str:
    lines = [f"{title}: {form}" for title, rows in every_section() for form, _ in rows]
    commands = typer.main.get_command(app).commands
    for name, command in commands.items():
        lines += [f"xpusim {name} {' '.join(each.opts)}" for each in command.params]
    for name in REGISTRY.names():
        kernel = next(iter(REGISTRY.kernels(name).values()))
        names = "/".join([name, *REGISTRY.aliases(name)])
        lines.append(f"operator {call_form(names, kernel.function)} -> {' '.join(kernel.outputs)}")
    lines += record_keys(Report.model_json_schema())
    lines += [f"llm {line}" for line in record_keys(ServingReport.model_json_schema())]
    lines += [f"marks {line}" for line in record_keys(MarkSheet.model_json_schema())]
    lines += spec_keys()
    lists = {
        "devices": builtin_names(),
        "stacks": stack_names(),
        "passes": PASSES,
        "runner options": sorted(Options.__optional_keys__),
        "llm options": sorted(ServingOptions.__optional_keys__),
        "llm software": software_names(),
        "llm sweep columns": SERVING_COLUMNS,
        "sweep keys": [each.name for each in dataclasses.fields(Sweep)],
        "sweep columns": RESERVED,
    }
    lines += [f"{title}: {' '.join(names)}" for title, names in lists.items()]
    lines += class_members()
    lines += [command_form(name, command) for name, command in commands.items()]
    return "\n".join(lines) + "\n"


def glossary_page() -> str:
    lines = [
        "# Glossary",
        "",
        "These are the words that the reports and this manual use. On a report's page, a word with",
        "a dotted line under it gives the same explanation when you point at it, tab to it or",
        "touch it. `python scripts/surface.py` writes this page from `reports/glossary.toml`.",
    ]
    for topic, terms in groupby(glossary.terms(), key=lambda each: each.topic):
        lines += ["", f"## {topic}", "", "| Term | Meaning |", "|---|---|"]
        for each in terms:
            # Plurals and other forms of the same word need no mention.
            others = [word for word in each.also if word[:4].lower() != each.name[:4].lower()]
            also = f" ({', '.join(others)})" if others else ""
            lines.append(f"| **{each.name}**{also} | {each.means} |")
    lines += ["", "## If you know CUDA", "", "| Here, and on an XPU | In CUDA |", "|---|---|"]
    lines += [
        f"| {each.name} | {html.escape(each.cuda, quote=False)} |"
        for each in glossary.terms()
        if each.cuda
    ]
    return "\n".join(lines) + "\n"


FILES = {
    ROOT / "docs" / "glossary.md": glossary_page,
    ROOT / "docs" / "api.md": reference,
    ROOT / "docs" / "primitives.md": primitives,
    ROOT / "tests" / "surface.txt": snapshot,
}

if __name__ == "__main__":
    for path, render in FILES.items():
        path.write_text(render(), encoding="utf-8")
