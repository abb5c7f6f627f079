"""Tools whose code a test has replaced. None of a faked tool's own code runs, not its reconciler or compensator."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.tools import Catalog, ToolSpec
from planray.runtime.language.spelling import choice
from planray.specialists.tools.signatures import Converted
from planray.specialists.tools.tool import Context, Function, Tool


class Fake(Tool[..., Any]):
    """Has the specification of `real` and converts arguments as it does, but calls other functions."""

    def __init__(self, real: Tool[..., Any], function: Function, reconciler: Function) -> None:
        vars(self).update(vars(real))
        self._real, self.function, self.reconciler = real, function, reconciler

    @property
    def spec(self) -> ToolSpec:
        return self._real.spec

    def convert(self, args: Mapping[str, Any]) -> Converted:
        return self._real.convert(args)


class Fakes:
    """A test's `fakes`. `recall` tells what became of the write with an operation key, in place of a reconciler."""

    def __init__(self, given: Mapping[str, Any], recall: Callable[[str], Any]) -> None:
        self._functions = {name: _function(fake) for name, fake in given.items()}

        def reconcile(ctx: Context) -> Any:
            return recall(ctx.key)

        self._recall = Function(reconcile)

    def check(self, catalog: Catalog) -> None:
        """Refuse a fake that no tool has the name of, since the real one would run, or that could not be called."""
        specs = {**catalog, **{f"{name}/reconcile": spec for name, spec in catalog.items() if spec.reconciles}}
        for name, function in self._functions.items():
            if name not in specs:
                cure = choice(name, list(specs), "tools") if specs else "name the real one in `tools`"
                raise PlanrayError("invalid_argument", f"fakes: there is no tool {name} ({cure})")
            schema = specs[name].parameters
            known = list(schema.get("properties", ()))
            if (unknown := set(function.required) - set(known)) and not schema.get("additionalProperties"):
                takes = ", ".join(known) or "no arguments"
                raise PlanrayError("invalid_argument", f"the fake of {name} needs `{min(unknown)}`, but it has {takes}")

    def replace(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        """`tool`, or its fake. The compensator of a faked tool does nothing, unless it has a fake of its own."""
        function, reconciler = self._functions.get(tool.name), self._functions.get(f"{tool.name}/reconcile")
        if function is None and tool.name.removesuffix("/undo") in self._functions:
            function = _function(None)
        if function is None and reconciler is None:
            return tool
        return Fake(tool, function or tool.function, reconciler or self._recall)


def _function(fake: Any) -> Function:
    """A function stands for itself, an exception is raised, and any other value is returned."""
    if isinstance(fake, Tool):
        return fake.function

    async def fixed() -> Any:
        if isinstance(fake, BaseException):
            raise fake
        return fake

    if not callable(fake):
        return Function(fixed)
    kinds = {each.kind for each in inspect.signature(fake).parameters.values()}
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        return Function(fake)
    # A mock takes `*args`, which no tool may. It is given every argument by name.
    return Function(lambda **arguments: fake(**arguments))
