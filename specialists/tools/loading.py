"""Imports the user's own modules, from their folders or from shipped source. They never hide an installed package."""

import hashlib
import importlib
import importlib.util
import pickle
import re
import site
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from planray.contracts.errors import PlanrayError


class ModuleSource(NamedTuple):
    """The path and text of one of the user's modules, which is enough to import it in another process."""

    origin: str
    text: bytes
    folders: list[str] | None
    """For a package, where its modules are."""


class _FixedSourceLoader(SourceFileLoader):
    """Runs the text that it was given, so every executor runs the same code although the file changes or is absent."""

    def __init__(self, name: str, source: ModuleSource) -> None:
        super().__init__(name, source.origin)
        self.text = source.text

    def get_data(self, path: str) -> bytes:
        return self.text if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.text, self.path)


class _Finder:
    """An import hook that finds the user's modules, in shipped source first and then in their folders."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.sources: dict[str, ModuleSource] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name in self.sources:
            return _spec(name, self.sources[name])
        found = PathFinder.find_spec(name, self.folders) if path is None and not _is_installed_name(name) else None
        if found and found.origin is None and PathFinder.find_spec(name):
            return None  # A folder with no `__init__.py` is Python's last resort too.
        source = found and source_of(found)
        return _spec(name, source) if source and found and found.origin else found

    def activate(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        importlib.invalidate_caches()


_finder = _Finder()


def _spec(name: str, source: ModuleSource) -> ModuleSpec:
    spec = ModuleSpec(name, _FixedSourceLoader(name, source), origin=source.origin)
    spec.submodule_search_locations = source.folders
    spec.has_location = bool(source.origin)
    return spec


@cache
def _installed_folders() -> list[str]:
    return [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def is_installed(path: str) -> bool:
    return any(map(Path(path).is_relative_to, _installed_folders()))


def _is_installed_name(name: str) -> bool:
    return (
        name == "planray" or name in sys.stdlib_module_names or bool(PathFinder.find_spec(name, _installed_folders()))
    )


def source_of(spec: ModuleSpec) -> ModuleSource | None:
    """The source of one of the user's own modules. None for what is installed or compiled."""
    folders = None if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
    place = spec.origin or (folders[0] if folders else "")
    if spec.name.partition(".")[0] == "planray" or is_installed(place):
        return None
    if spec.origin is None:
        return None if folders is None else ModuleSource("", b"", folders)
    if isinstance(spec.loader, _FixedSourceLoader):
        return ModuleSource(spec.origin, spec.loader.text, folders)
    return (
        ModuleSource(spec.origin, Path(place).read_bytes(), folders)
        if place.endswith(".py") and Path(place).is_file()
        else None
    )


_homes: dict[int, tuple[str, str]] = {}
"""By an object's id, the module and the name under which `ship_by_name` found it."""


def ship_by_name(thing: object) -> None:
    """If `thing` is at the top level of one of the user's modules, have other processes import it and not copy it."""
    for name, module in list(sys.modules.items()) if thing is not None else ():
        members = vars(module) if isinstance(module, ModuleType) else {}
        # The main script cannot be imported elsewhere. `multiprocessing` also lists it under another name.
        if members.get("__name__") != "__main__" and (file := members.get("__file__")):
            found = next((key for key, member in list(members.items()) if member is thing), None)
            if found and not is_installed(file):
                _homes[id(thing)] = name, found
                return


def home_of(thing: object) -> tuple[ModuleType, str] | None:
    """The module and name by which `thing` is to be shipped, if it is."""
    name, member = _homes.get(id(thing), ("", ""))
    module = sys.modules.get(name) if name else None
    return (module, member) if module and getattr(module, member, None) is thing else None


def folders_in_use() -> list[str]:
    return list(_finder.folders)


def load_shipped(sources: Mapping[str, ModuleSource], folders: Sequence[str], pickled: bytes) -> Any:
    """Make shipped modules importable in this process, then load the value that needs them."""
    _finder.sources.update(sources)
    _finder.folders = list(folders)
    _finder.activate()
    return pickle.loads(pickled)


def import_named(name: str) -> ModuleType:
    """A module by its name, from the working directory if it is nowhere else."""
    top = name.partition(".")[0]
    if top not in sys.modules and importlib.util.find_spec(top) is None:
        _enter(Path.cwd())
    return importlib.import_module(name)


def import_file(path: Path) -> ModuleType:
    """A file as a module that can import its siblings and, inside a package, its relatives."""
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    if root != path.parent:
        _enter(root)
    _enter(path.parent)
    name = ".".join(parts)
    if len(parts) > 1 or path.stem == "__init__":
        top = getattr(sys.modules.get(parts[0]), "__spec__", None) or _finder.find_spec(parts[0])
        if top and top.origin == str(root / parts[0] / "__init__.py") and not any("." in part for part in parts):
            return importlib.import_module(name)
        name = ""
    taken = name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path)
    if taken or not name.isidentifier() or _is_installed_name(name):
        name = f"{re.sub(r'[^A-Za-z0-9]', '_', path.stem)}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = _spec(name, ModuleSource(str(path), path.read_bytes(), None))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        assert spec.loader
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _enter(folder: Path) -> None:
    _finder.folders = [str(folder), *(other for other in _finder.folders if other != str(folder))]
    _finder.activate()


def _own_modules() -> dict[str, _FixedSourceLoader]:
    specs = {
        name: vars(module).get("__spec__") for name, module in list(sys.modules.items()) if type(module) is ModuleType
    }
    return {name: spec.loader for name, spec in specs.items() if spec and isinstance(spec.loader, _FixedSourceLoader)}


def forget_stale(files: Sequence[Path]) -> None:
    """Before `files` are imported: drop earlier modules that were edited since, or have the name of a sibling file."""
    folders = [str(file.parent) for file in files]
    stale = set()
    for name, loader in _own_modules().items():
        path = Path(loader.path)
        namesake = None if "." in name else PathFinder.find_spec(name, folders)
        edited = path.is_file() and path.read_bytes() != loader.text
        if edited or (namesake and namesake.origin not in (None, loader.path)):
            stale.add(path.parent)
    for name, loader in _own_modules().items():
        if any(map(Path(loader.path).is_relative_to, stale)):
            for each in [each for each in sys.modules if each == name or each.startswith(f"{name}.")]:
                del sys.modules[each]


def refuse_name_clashes(files: Sequence[Path]) -> None:
    """After `files` are imported: no file may have been given another folder's module in place of its own sibling."""
    for name, loader in _own_modules().items():
        for file in files:
            namesake = None if "." in name else PathFinder.find_spec(name, [str(file.parent)])
            if namesake and namesake.origin not in (None, loader.path) and Path(loader.path) not in files:
                raise PlanrayError(
                    "invalid_tools", f"{loader.path} and {namesake.origin} are both imported as `{name}`; rename one"
                )
