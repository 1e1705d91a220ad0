"""What a sweep is asked to do, from options or from a TOML file. Values stay as they were typed."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from xpusim.configs import numerals
from xpusim.configs.errors import suggest
from xpusim.configs.files import expand_home, read_toml, spec_beside
from xpusim.memory.errors import InvalidArgument
from xpusim.runner.llm_targets import is_builtin_llm

SCHEMA_VERSION = 1
_SPELLINGS = {
    "device": "devices",
    "dims": "dim",
    "shapes": "shape",
    "attrs": "attr",
    "prices": "price",
}
_MARKS = re.compile(r"([][(),])")
# A small bare number beside a quantity or a shape, whose first or last digits it may be.
_CUT_NUMBER = re.compile(
    r"(?<![^,\s])[1-9]\d{0,2},(?:\d[\d.]* ?[kmgt]?i?(?:b|bytes?|w)(?![^,\s])|\d{3}x\d+)"
    r"|(?<=\dx)[1-9]\d{0,2},\d{3}(?![^,\s:])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sweep:
    """Each field is a key of the file, and the option of the same name."""

    target: str = ""
    devices: list[str] = field(default_factory=list)
    vary: dict[str, list[str]] = field(default_factory=dict)
    set: dict[str, str] = field(default_factory=dict)
    dim: dict[str, str] = field(default_factory=dict)
    shape: dict[str, str] = field(default_factory=dict)
    attr: dict[str, str] = field(default_factory=dict)
    layout: dict[str, str] = field(default_factory=dict)
    input: dict[str, str] = field(default_factory=dict)
    price: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    load: list[str] = field(default_factory=list)
    no_pass: list[str] = field(default_factory=list)
    on_cpu: list[str] = field(default_factory=list)
    precision: str = ""
    l3_plan: str = ""
    host: str = ""
    cache: str = ""
    out: str = ""
    html: str = ""
    train: str = ""
    autocast: str = ""
    max_latency: str = ""
    max_ttft: str = ""
    max_tpot: str = ""

    def under(self, other: "Sweep") -> "Sweep":
        """With all that the other gives in place of its own; tables are merged."""
        changes = {}
        for each in fields(self):
            own, given = getattr(self, each.name), getattr(other, each.name)
            changes[each.name] = own | given if isinstance(own, dict) else given or own
        return replace(self, **changes)

    def with_files(self, moved: Callable[[str], str]) -> "Sweep":
        """With another path for each file that its job reads, specs apart."""
        is_name = self.target.isidentifier() or is_builtin_llm(self.target)
        return replace(
            self,
            target=self.target if is_name else moved(self.target),
            input={name: moved(file) for name, file in self.input.items()},
            inputs=[moved(file) for file in self.inputs],
            load=[moved(file) for file in self.load],
        )


def choices(text: str) -> list[str]:
    """`A,B,C`. A list among them goes in brackets: `[3,3],[5,5]`."""
    cut = _CUT_NUMBER.search(text)
    if number := numerals.doubtful_number(text) or (cut and cut[0]):
        example = "1,1024 or 4MiB,8MiB"
        raise InvalidArgument(f"In the values {text}, {numerals.ambiguity(number, example)}")
    parts, depth = [""], 0
    for piece in _MARKS.split(text):
        depth += (piece in ("[", "(")) - (piece in ("]", ")"))
        if piece == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part.strip()]


def read_sweep(path: Path) -> Sweep:
    """Paths in it are relative to its own folder."""
    empty, given = Sweep(), dict[str, Any]()
    known = [each.name for each in fields(Sweep)]
    for spelt, value in read_toml(path, "sweep").items():
        key = spelt.strip().lower().replace("-", "_")
        key = _SPELLINGS.get(key, key)
        if key == "schema_version":
            if str(value) != str(SCHEMA_VERSION):
                raise InvalidArgument(
                    f"{path} has schema_version {value}, and this xpusim reads {SCHEMA_VERSION}."
                )
        elif key not in known:
            raise InvalidArgument(f"{path} has the unknown key '{spelt}'. {suggest(key, known)}")
        elif key in given:
            raise InvalidArgument(f"{path} gives '{key}' twice; keep one.")
        else:
            given[key] = _like(getattr(empty, key), value, f"{path}: {key}", key == "vary")
    if not given.get("target"):
        raise InvalidArgument(
            f'{path} names no target; put target = "model.onnx" above its first [table].'
        )
    return _anchored(Sweep(**given), path.parent)


def _like(empty: object, value: Any, where: str, many: bool) -> Any:
    if isinstance(empty, dict) != isinstance(value, dict):
        raise InvalidArgument(
            f"{where} must {'' if isinstance(empty, dict) else 'not '}be a table."
        )
    if isinstance(value, dict):
        return {key: _list(item) if many else _text(item) for key, item in _dotted(value, "")}
    if isinstance(empty, list):
        return _list(value)
    if isinstance(value, list):
        raise InvalidArgument(f"{where} takes one value; to try several, put it under [vary].")
    return _text(value)


def _dotted(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key.strip()}.")
        else:
            yield prefix + key.strip(), value


def _list(value: Any) -> list[str]:
    return [_text(item) for item in value] if isinstance(value, list) else choices(_text(value))


def _text(value: Any) -> str:
    """As it would be typed in an option."""
    if isinstance(value, list):
        return repr(value).replace(", ", ",")
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _anchored(sweep: Sweep, folder: Path) -> Sweep:
    def beside(name: str) -> str:
        return name if name in ("", "-") else str(folder / expand_home(name))

    def setting(key: str, value: str) -> str:
        is_host = key.lower().removeprefix("set.") == "host.cpu"
        return spec_beside(value, folder) if is_host else value

    return replace(
        sweep.with_files(beside),
        devices=[spec_beside(name, folder) for name in sweep.devices],
        vary={key: [setting(key, v) for v in values] for key, values in sweep.vary.items()},
        set={key: setting(key, value) for key, value in sweep.set.items()},
        out=beside(sweep.out),
        html=beside(sweep.html),
    )
