"""Pickles an actor's spec with the source of the user's modules that it needs, so it runs on a node without them.

What a module defines is found again by importing that module, so its locks and connections are never pickled. What has
no importable name (a closure, or anything in a script or a notebook) travels by value.
"""

import dis
import importlib.util
import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

from ray import cloudpickle

from planray.contracts.errors import PlanrayError
from planray.specialists.tools import loading
from planray.specialists.tools.loading import ModuleSource
from planray.specialists.tools.resources import Resource
from planray.specialists.tools.tool import Tool

_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


class _Pickler(cloudpickle.CloudPickler):
    """Pickles a value, and collects in `modules` the names of the modules that it needs."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)  # type: ignore[no-untyped-call]
        self.modules: set[str] = set()
        self._factories: dict[int, Callable[[], Any]] = {}
        """By id, the HTTP clients that Pydantic AI's providers made for themselves, each with the function that did."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _LOCKS:
            # What the lock guards is copied, so the copy gets a lock of its own.
            return _LOCKS[type(value)], ()
        if type(value) is ContextVar:
            return _context_variable, (value.name, *_default_of(value))
        if type(value) is WeakValueDictionary:
            return WeakValueDictionary, ()
        # An HTTP client cannot be pickled, but one with no settings of the user's can be made again.
        if type(value).__module__.startswith("pydantic_ai.providers") and getattr(value, "_own_http_client", None):
            self._factories[id(value._own_http_client)] = value._http_client_factory
        if factory := self._factories.get(id(value)):
            return factory, ()
        if home := loading.home_of(value):
            return getattr, home
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, type | FunctionType | Tool | Resource):
            self.modules.add(value.__module__ or "")
        if isinstance(value, FunctionType) and not loading.is_installed(value.__code__.co_filename):
            self.modules.update(_imports(value.__code__, value.__globals__.get("__package__") or ""))
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def _default_of(variable: ContextVar[Any]) -> list[Any]:
    """Its default, if it has one. Its present value belongs to this thread, and is not shipped."""
    try:
        return [Context().run(variable.get)]
    except LookupError:
        return []


def _context_variable(name: str, *default: Any) -> ContextVar[Any]:
    return ContextVar(name, default=default[0]) if default else ContextVar(name)


class _WithSources:
    """Unpickling this makes the shipped modules importable first, and then unpickles the value that needs them."""

    def __init__(self, *contents: Any) -> None:
        self._contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return loading.load_shipped, self._contents


def dumps(value: Any) -> bytes:
    """`pickle.loads` gives the value back."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)  # type: ignore[no-untyped-call]
    except (TypeError, pickle.PicklingError) as error:
        raise PlanrayError(
            "unshippable",
            f"a tool or planner uses something that cannot be sent to another process ({error}); "
            "open it in a @planray.resource, or define the tool or agent at the top level of a module",
        ) from None
    return pickle.dumps(_WithSources(_user_modules(pickler.modules), loading.folders_in_use(), file.getvalue()))


def _user_modules(wanted: set[str]) -> dict[str, ModuleSource]:
    """The user's own modules among `wanted`, and all that they import, even inside a function."""
    found: dict[str, ModuleSource] = {}
    seen, waiting = {"", "__main__"}, list(wanted)
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        spec = _locate(name)
        if spec and (source := loading.source_of(spec)):
            found[name] = source
            parent = name.rpartition(".")[0]
            waiting += [parent, *_imports_of_text(source.text, parent if source.folders is None else name)]
    return found


def _locate(name: str) -> ModuleSpec | None:
    """Finds a module without importing it or its parents."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if "." not in name:
        return importlib.util.find_spec(name)
    parent = _locate(name.rpartition(".")[0])
    if not (parent and parent.submodule_search_locations):
        return None
    # By its last name only: under its full name, a namespace package would look for its parent among the imported.
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(parent.submodule_search_locations))
    if spec:
        spec.name = name
    return spec


@lru_cache(maxsize=1024)
def _imports_of_text(text: bytes, package: str) -> frozenset[str]:
    try:
        return frozenset(_imports(compile(text, "", "exec"), package))
    except (SyntaxError, ValueError):
        # It fails when it is imported, if it ever is, with its file and line.
        return frozenset()


def _imports(code: CodeType, package: str) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            base = package.rsplit(".", level.argval - 1)[0] if level.argval else ""
            name = ".".join(filter(None, [base, step.argval]))
            if name:
                yield name
                yield from (f"{name}.{member}" for member in members.argval or ())
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imports(inner, package)
