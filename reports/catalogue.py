"""Terminal listings of devices and operators."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from inspect import Parameter, getdoc

from rich.console import Group, RenderableType

from xpusim.configs import DeviceSpec, SystemSpec
from xpusim.configs.loader import coefficient_keys
from xpusim.configs.units import BANDWIDTH, format_size
from xpusim.kernels.registry import REGISTRY, Backend
from xpusim.memory.dtypes import ALL_DTYPES, DType
from xpusim.reports.console import labelled, plain, table
from xpusim.sim.machine import describe


def device_list(specs: Iterable[DeviceSpec]) -> RenderableType:
    order = ["xpu", "gpu", "cpu"]
    return table(
        ["Name", "Kind", ">Memory", ">Bandwidth", "Description"],
        [
            [
                s.name,
                s.kind.upper(),
                format_size(s.gm.size),
                BANDWIDTH.format(s.gm.bandwidth),
                s.description,
            ]
            for s in sorted(specs, key=lambda spec: order.index(spec.kind))
        ],
    )


def system_list(descriptions: Mapping[str, object]) -> RenderableType:
    return table(["System", "Description"], [list(each) for each in descriptions.items()])


def system_details(system: SystemSpec) -> RenderableType:
    """Its links, and below them where each figure comes from."""
    links = [
        [
            name,
            link.kind,
            BANDWIDTH.format(system.bandwidth_of(link)),
            "the nodes"
            if link.kind == "network"
            else f"{link.cards or system.cards_per_node} cards",
            link.cards_per_port,
        ]
        for name, link in system.links.items()
    ]
    keys = defaultdict(list)
    for key, origin in system.origins.items():
        if key.rpartition(".")[2] not in ("name", "description", "kind", "card", "measured"):
            keys[f"{origin.basis}: {origin.note}"].append(key)
    return Group(
        plain(": ".join(filter(None, [system.name, system.description])), "bold"),
        labelled(
            [
                ("Card", system.card.name),
                ("Cards in a node", str(system.cards_per_node)),
                ("Nodes", str(system.nodes)),
            ]
        ),
        "",
        table(["Link", "Kind", ">One way", "Joins", ">Cards on a port"], links),
        "",
        table(["Keys", "Basis"], [[", ".join(each), note] for note, each in keys.items()]),
    )


def device_details(spec: DeviceSpec) -> RenderableType:
    """The facts and then the coefficients, each with its basis, and numbered notes below."""
    notes: dict[str, int] = {}
    facts: list[list[object]] = []
    coefficients: list[list[object]] = []
    apart = coefficient_keys(type(spec))
    for key, value in sorted(spec.figures().items(), key=lambda item: item[0] in apart):
        origin = spec.origin(key)
        if value == 0 and key not in spec.origins:
            continue  # a data type that the unit has no path for
        number = notes.setdefault(origin.note, len(notes) + 1)
        basis = plain(f"{origin.basis} [{number}]", "yellow" if origin.basis == "assumed" else "")
        rows = coefficients if key in apart else facts
        rows.append([key, f"{value:g}" if isinstance(value, float) else value, basis])
    return Group(
        plain(": ".join(filter(None, [spec.name, spec.description])), "bold"),
        labelled(_peaks(spec)),
        "",
        plain("Hardware facts and settings", "bold"),
        table(["Key", ">Value", "Basis"], facts),
        "",
        plain("Coefficients of the cost model, which may change between releases", "bold"),
        table(["Key", ">Value", "Basis"], coefficients),
        "",
        labelled((plain(f"[{number}]"), note) for note, number in notes.items()),
    )


def _peaks(spec: DeviceSpec) -> Iterator[tuple[str, str]]:
    machine = describe(spec)
    for engine in (machine.matrix, machine.vector):
        if engine and engine.macs_per_cycle:
            scale = 2 * engine.units * spec.clock / 1e12
            peaks = (f"{dtype} {rate * scale:.4g}" for dtype, rate in engine.macs_per_cycle.items())
            yield engine.name, f"{', '.join(peaks)} TOP/s"


def operator_list() -> RenderableType:
    rows = []
    for name in REGISTRY.names():
        keys, backends_by_types = REGISTRY.kernels(name), defaultdict(list)
        for backend in Backend:
            if dtypes := dict.fromkeys(key.dtype for key in keys if key.backend is backend):
                backends_by_types[_spell_types(dtypes)].append(backend.name)
        label = "\n".join([name, *(f"or {alias}" for alias in REGISTRY.aliases(name))])
        rows += [[label, ", ".join(each), types] for types, each in backends_by_types.items()]
    return table(["Operator", "Backends", "Data types"], rows)


def _spell_types(dtypes: Collection[DType]) -> str:
    if len(dtypes) == len(ALL_DTYPES):
        return "all"
    integers = [dtype for dtype in ALL_DTYPES if "int" in dtype.name]
    if all(dtype in dtypes for dtype in integers):
        return ", ".join([*(dtype.name for dtype in dtypes if dtype not in integers), "integers"])
    return ", ".join(dtype.name for dtype in dtypes)


def operator_details(name: str) -> RenderableType:
    kernel = next(iter(REGISTRY.kernels(name).values()))
    signature = kernel.signature

    def spell(parameter: Parameter) -> str:
        default = parameter.default
        if default is parameter.empty or default is None:
            return f"{parameter.name} ({'optional' if default is None else 'required'})"
        text = ",".join(map(str, default)) if isinstance(default, tuple | list) else default
        return f"{parameter.name}={text}"

    paragraphs = (getdoc(kernel.function) or "").split("\n\n")
    return Group(
        plain(kernel.name, "bold"),
        *(plain(paragraph.replace("\n", " ") + "\n") for paragraph in paragraphs),
        labelled(
            [
                ("Inputs", "\n".join(map(spell, signature.inputs.values()))),
                ("Attributes", "\n".join(map(spell, signature.attributes.values()))),
                ("Outputs", ", ".join(kernel.outputs)),
            ]
        ),
    )
