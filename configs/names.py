"""A device's name as people and drivers spell it, taken apart into its model and its variant."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Self

# Words that tell no two devices apart.
_FILLER = re.compile(
    r"nvidia|tesla|intel|baidu|kunlun(?:xin)?|昆仑芯?|[cgx]pu|processor|(?:tensor ?)?core|edition"
    r"|oam|hbm2e?|gddr\dx?"
)
# Words that may be left out, but must be true of the device if they are given.
_TRAIT = re.compile(
    r"geforce|quadro|gtx|rtx(?= ?(?:\d|pro))|pro|server|xeon|platinum|phi|i9|pci ?e"
    r"|maxwell|pascal|volta|turing|ampere|ada|hopper|blackwell"
    # The driver calls an H100 SXM "80GB HBM3". The 4 of "SXM 40GB" is no generation.
    r"|(?P<sxm>sxm(?: ?(?P<socket>[2-6])(?!0|\d?g))?|hbm3e?)"
)
_MEMORY = re.compile(r"\b([0-9]{1,3}) ?g(?:i?b)?\b")
# The `h100` of `H100 NVL`, and the `4090` of `4090D`.
_MODEL_NUMBER = re.compile(r"\b(?:[a-z]+\d+|\d{4,})")
_FAMILY = re.compile(r"kunlun|tesla|geforce|quadro|titan|[gr]tx|intel|xeon")
# The generation of the SXM socket, for a device whose name leaves it out.
_SOCKETS = {"hopper": "sxm5", "blackwell": "sxm6"}
# ECC and the driver keep up to this share of the memory on the box from a program.
_MOST_WITHHELD = 0.1


@dataclass(frozen=True)
class Name:
    """`NVIDIA A100-SXM4-80GB` is the model `a100`, with traits `sxm` and `sxm4` and 80 gigabytes.

    `numbers` and `families` are what it may share with other models.
    """

    model: str
    traits: frozenset[str]
    gigabytes: frozenset[int]
    numbers: frozenset[str]
    families: frozenset[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        text = re.sub(r"[®™]|\((?:r|tm)\)|@.*", " ", text, flags=re.IGNORECASE)
        text = re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", text).lower())
        families = frozenset(_FAMILY.findall(text.replace("昆仑", "kunlun")))
        text = _FILLER.sub(" ", text)
        found = list(_TRAIT.finditer(text))
        traits = {each.lastgroup or each[0].replace(" ", "") for each in found}
        traits |= {f"sxm{each['socket']}" for each in found if each["socket"]}
        text = _TRAIT.sub(" ", text)
        gigabytes = frozenset(map(int, _MEMORY.findall(text)))
        text = _MEMORY.sub("", text)
        numbers = frozenset(_MODEL_NUMBER.findall(text))
        return cls(text.replace(" ", ""), frozenset(traits), gigabytes, numbers, families)


@dataclass(frozen=True)
class ProductName:
    """All that a device can be called by. `usable_bytes` is its `gm.size`."""

    models: frozenset[str]
    traits: frozenset[str]
    usable_bytes: int
    numbers: frozenset[str]
    families: frozenset[str]

    @classmethod
    def of(cls, name: str, description: str, architecture: str, usable_bytes: int) -> Self:
        names = [Name.parse(name), Name.parse(description.partition(",")[0])]
        traits = Name.parse(architecture).traits.union(*(each.traits for each in names))
        if "sxm" not in traits:
            traits |= {"pcie"}
        elif architecture in _SOCKETS:
            traits |= {_SOCKETS[architecture]}
        return cls(
            frozenset(each.model for each in names if each.model),
            traits,
            usable_bytes,
            frozenset(number for each in names for number in each.numbers),
            frozenset(family for each in names for family in each.families),
        )

    def answers_to(self, name: Name) -> bool:
        shares = (self.usable_bytes / 2**30 / max(1, size) for size in name.gigabytes)
        return (
            name.model in self.models
            and name.traits <= self.traits
            and all(1 - _MOST_WITHHELD <= share <= 1 for share in shares)
        )
