"""The child process: `python -P child.py LIBRARY SOURCES [SCRIPT ARGUMENTS...]`.

It runs the script as Python would, and loads the kernels when the script imports Paddle, so the
script may still set Paddle's flags first. With no script, it takes the simulator's orders. It is
run by its path, and imports nothing of xpusim's.
"""

import ctypes
import importlib
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any


class Kernels:
    """A finder of modules, which loads the library after `paddle`.

    A source of custom operators can also be imported, under its file's name.
    """

    def __init__(self, library: str, sources: Sequence[str], for_script: bool) -> None:
        self._library, self._for_script = library, for_script
        self._sources = [Path(each) for each in sources]
        self._operators: list[str] = []

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "paddle":
            return None
        spec = PathFinder.find_spec(name) or self._found_by_others(name)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_load(module: ModuleType) -> None:
                run(module)
                self._load()

            vars(spec.loader)["exec_module"] = run_and_load
        return spec

    def _found_by_others(self, name: str) -> ModuleSpec | None:
        others = (each.find_spec(name, None) for each in sys.meta_path if each is not self)
        return next(filter(None, others), None)

    def _load(self) -> None:
        if not ctypes.CDLL(self._library).xpusim_start(self._for_script):
            return
        extension: Any = importlib.import_module("paddle.utils.cpp_extension")
        self._operators = extension.load_op_meta_info_and_register_op(self._library)
        extension.load = extension.cpp_extension.load = self._instead_of(extension.load)
        sys.meta_path.append(OperatorModules({each.stem for each in self._sources}, self._module))

    def _instead_of(self, load: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
        def load_unless_loaded(name: str, sources: Sequence[str], *args: Any, **kwargs: Any) -> Any:
            if {Path(each).name for each in sources} & {each.name for each in self._sources}:
                return self._module(name)
            return load(name, sources, *args, **kwargs)

        return load_unless_loaded

    def _module(self, name: str) -> ModuleType:
        utilities: Any = importlib.import_module("paddle.utils.cpp_extension.extension_utils")
        with tempfile.TemporaryDirectory() as folder:
            module: ModuleType = utilities._generate_python_module(name, self._operators, folder)
        return module


class OperatorModules:
    """The last finder of modules, and the loader of those with these names."""

    def __init__(self, names: set[str], make: Callable[[str], ModuleType]) -> None:
        self._names, self._make = names, make

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in self._names else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._make(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It is whole when it is made."""


def run_script(script: str) -> None:
    path = str(Path(script).absolute())
    module, loader = ModuleType("__main__"), SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __cached__=None)
    sys.path.insert(0, str(Path(path).resolve().parent))
    sys.modules["xpusim_child"], sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


if __name__ == "__main__":
    library, sources, *sys.argv = sys.argv[1:]
    sys.meta_path.insert(0, Kernels(library, json.loads(sources), bool(sys.argv)))
    if sys.argv:
        run_script(sys.argv[0])
    else:
        sys.argv = [""]
        importlib.import_module("paddle")
