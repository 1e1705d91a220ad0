"""The shapes of transformers by name, from an llm_models.csv or from the built-in table."""

from pathlib import Path
from typing import NamedTuple

from xpusim.configs.files import BUILTIN
from xpusim.studies.experiments import blaming
from xpusim.studies.measurements import Row, by_column, read_records

TABLE_NAME = "llm_models.csv"


class TransformerShape(NamedTuple):
    """`family` is Hugging Face's `model_type`, and `ffn` the width of one expert."""

    family: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    vocab: int
    experts: int
    top_k: int
    window: int
    tied: bool


def listed_models(folder: Path) -> dict[str, Row]:
    """The table beside the measurements overrides the built-in one."""
    found = {}
    for path in filter(Path.is_file, (BUILTIN / "models" / TABLE_NAME, folder / TABLE_NAME)):
        header, records = read_records(path)
        for line, cells in records:
            row = Row("other", f"{path}:{line}", cells, by_column(header, cells))
            found[row.text("model")] = row
    return found


def shape_in(row: Row) -> TransformerShape:
    with blaming(row):
        hidden, heads = row.integer("hidden"), row.integer("heads")
        return TransformerShape(
            row.text("family"),
            row.integer("layers"),
            hidden,
            heads,
            row.integer("kv_heads", default=heads),
            row.integer("head_dim", default=hidden // heads),
            row.integer("ffn"),
            row.integer("vocab"),
            row.integer("experts", default=1),
            row.integer("top_k", default=1),
            row.integer("window", least=0, default=0),
            bool(row.integer("tied", least=0, default=0)),
        )
