"""The kernels and custom operators that a library has registered."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from xpusim.configs.errors import suggest
from xpusim.frontends.cpp.cards import Handler
from xpusim.frontends.cpp.paddle.definitions import find_definition
from xpusim.frontends.cpp.paddle.library import Library
from xpusim.frontends.cpp.symbols import shown_path
from xpusim.memory.errors import EnforceNotMet, InvalidArgument, NotFound, Unimplemented
from xpusim.memory.origins import CallSite

HOST_INPUTS = "XPUSIM_HOST_INPUTS"
_ALL_TYPES = "Undefined"

# What Paddle's CPU wheel has under a kernel's name. With "view", that includes a strided kernel.
Counterpart = Literal["same", "view", "different", "absent", "custom"]


@dataclass(eq=False)
class LoadedKernel:
    """`names` and `roles` are those of its parameters. With no `dtypes`, it takes every type."""

    name: str
    file: Path
    site: CallSite
    names: Sequence[str]
    roles: Sequence[str]
    counterpart: Counterpart
    dtypes: list[str] = field(default_factory=list)
    calls: int = 0
    # A custom operator is loaded even if it was not selected, but then it need not be called.
    is_optional: bool = False

    def label(self, parameter: int, index: int) -> str:
        return self.names[parameter] + (f"[{index}]" if index >= 0 else "")


class LoadedKernels:
    """Those that were selected, by number from 1."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.kernels: list[LoadedKernel] = []
        self._registered: list[str] = []

    def handlers(self) -> dict[str, Handler]:
        return {
            "paddle_kernel": self._add_kernel,
            "paddle_custom_operator": self._add_custom_operator,
            "paddle_stays_on_host": self._stays_on_host,
            "paddle_cannot_start": self._cannot_start,
        }

    def __getitem__(self, number: int) -> LoadedKernel:
        return self.kernels[number - 1]

    def mistake(self) -> EnforceNotMet | None:
        """What is wrong with the sources' selection, once all have been registered."""
        for path, names in self.library.sources:
            for name in set(names).difference(self._registered):
                return NotFound(f"{path} registers no '{name}'. {suggest(name, self._registered)}")
        if not self.kernels:
            files = " or ".join(str(each.path) for each in self.library.sources)
            return InvalidArgument(
                f"There is no PD_REGISTER_KERNEL for the XPU, and no PD_BUILD_OP, in {files}; "
                "load the file that has one."
            )
        return None

    def _is_selected(self, name: str, file: Path) -> bool:
        self._registered += [name] * (name not in self._registered)
        given = [names for path, names in self.library.sources if path.absolute() == file]
        return not given or any(not names or name in names for names in given)

    def _add_kernel(
        self,
        name: str,
        function: str,
        file: str,
        line: int,
        dtype: str,
        roles: list[str],
        counterpart: Counterpart,
    ) -> int:
        if not self._is_selected(name, path := Path(file)):
            return 0
        kernel = next((each for each in self.kernels if each.name == name), None)
        if kernel is None:
            found = find_definition(path, function, len(roles), self.library.wheel.include)
            site = CallSite(shown_path(path), found.line or line)
            self.kernels.append(
                kernel := LoadedKernel(name, path, site, found.names, roles, counterpart)
            )
        if "unsupported" in roles:
            raise Unimplemented(
                f"{name} at {kernel.site} takes '{kernel.names[roles.index('unsupported')]}', "
                "which is neither a DenseTensor nor SelectedRows. Leave that kernel out, by "
                f"naming the others as in {kernel.site.file}:NAME,NAME."
            )
        kernel.dtypes += [dtype] * (not dtype.startswith(_ALL_TYPES) and dtype not in kernel.dtypes)
        return self.kernels.index(kernel) + 1

    def _add_custom_operator(
        self, name: str, file: str, line: int, inputs: list[str], outputs: list[str]
    ) -> int:
        path = Path(file)
        names = [
            each.removesuffix("@OPTIONAL").removesuffix("@VECTOR") for each in inputs + outputs
        ]
        roles = ["input"] * len(inputs) + ["output"] * len(outputs)
        kernel = LoadedKernel(name, path, CallSite(shown_path(path), line), names, roles, "custom")
        kernel.is_optional = not self._is_selected(name, path)
        self.kernels.append(kernel)
        return len(self.kernels)

    def _stays_on_host(self, number: int, parameter: int) -> int:
        return self[number].names[parameter] in os.environ.get(HOST_INPUTS, "").split(",")

    def _cannot_start(self, reason: str) -> None:
        raise InvalidArgument(f"A registration's body raised an error; mend it.\n{reason.strip()}")
