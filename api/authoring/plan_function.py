"""`@planray.plan`: a function whose body, run once with references for its parameters, builds a plan."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, cast, get_type_hints, overload

from planray.authoring.builder import Builder
from planray.authoring.built import BuiltPlan, PythonPlan
from planray.authoring.drafts import Place, mistake
from planray.authoring.references import Given, Reference, explaining_refusals, snapshot, tree
from planray.contracts.usage import Budget
from planray.contracts.values import plain
from planray.runtime.language.spelling import choice
from planray.specialists.tools.step_maker import StepMaker, building

P = ParamSpec("P")
R = TypeVar("R")

_ONLY_AT_THE_TOP = ("budget", "concurrency")


class PlanFields(TypedDict, total=False):
    """The keyword arguments of `@planray.plan`."""

    objective: str
    assumptions: Sequence[str]
    constraints: Sequence[str]
    budget: Budget | Mapping[str, Any]
    concurrency: int


class PlanFunction(StepMaker[P, R], PythonPlan[R]):
    """Calling it builds a plan with those inputs. Inside another plan, `.step(...)` adds it as a block."""

    def __init__(self, code: Callable[P, R], fields: Mapping[str, Any], scope: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, code, updated=())
        source = inspect.unwrap(code).__code__
        self._code, self._name = code, code.__name__
        self._place = Place(source.co_filename, source.co_firstlineno)
        self._signature = inspect.signature(code)
        if source.co_flags & (inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
            raise mistake("a plan's function only adds steps, so it cannot be async or yield", place=self._place)
        for each in self._signature.parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise mistake(f"a plan's inputs are given by name, and `{each.name}` cannot be", place=self._place)
        summary = " ".join((inspect.getdoc(code) or "").partition("\n\n")[0].split())
        self._fields = ({"objective": summary} if summary else {}) | dict(fields)
        # An annotation may be a string that names a local class, and is evaluated after its function has returned.
        words = set(re.findall(r"\w+", repr(code.__annotations__)))
        self._scope = {name: scope[name] for name in words if name in scope}

    def __repr__(self) -> str:
        return f"<plan {self._name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> BuiltPlan[R]:
        if building.get():
            return cast(BuiltPlan[R], cast(Any, self).step(*args, **kwargs))
        return self._build(self._bind(args, kwargs))

    def _built(self) -> BuiltPlan[R]:
        return self._build({})

    def _build(self, inputs: dict[str, Any]) -> BuiltPlan[R]:
        builder = Builder(self._name, self._place)
        parameters = self._signature.parameters
        body: Callable[..., Any] = self._code
        with builder.recording(), explaining_refusals():
            output = snapshot(body(**{name: Reference(Given("inputs", builder.plan, name)) for name in parameters}))
        builder.plan.fields |= self._declared() | ({} if output is None else {"output": output})
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        # A function that returns nothing gives what a plan file with no `output` does, whatever its annotation says.
        types = dict.fromkeys([*parameters, "return"], Any) | self._types | ({"return": Any} if output is None else {})
        return BuiltPlan(builder.plan, defaults, inputs, list(builder.tools), types)

    def _add_block(
        self, builder: Builder, args: tuple[Any, ...], kwargs: dict[str, Any], fields: Mapping[str, Any]
    ) -> Reference:
        if limits := [name for name in _ONLY_AT_THE_TOP if name in self._fields]:
            raise mistake(f"{self._name} has a `{limits[0]}`, which a block cannot have", "move it to the outer plan")
        # Literal arguments become references too, so that the function does here what it does as a plan by itself.
        arguments = {name: Reference(tree(value)) for name, value in self._bind(args, kwargs, defaults=True).items()}
        body: Callable[..., Any] = self._code
        block = builder.draft(self._name)
        builder.describe(block, {"description": self._fields.get("objective")}, fields)
        return builder.fill(block, lambda: body(**arguments))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], defaults: bool = False) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise mistake(f"{self._name}: {error}") from None
        if defaults:
            bound.apply_defaults()
        return bound.arguments

    def _declared(self) -> dict[str, Any]:
        fields = dict(self._fields)
        if isinstance(budget := fields.get("budget"), Budget):
            fields["budget"] = budget.model_dump(exclude_none=True)
        return dict(plain(fields, "the plan"))

    @functools.cached_property
    def _types(self) -> dict[str, Any]:
        # Read on first use, so that an annotation may name a class that is defined further down.
        try:
            return get_type_hints(self._code, localns=self._scope, include_extras=True)
        except NameError as error:
            raise mistake(f"cannot read the annotations of {self._name}: {error}", place=self._place) from None


@overload
def plan(code: Callable[P, R], /, **fields: Unpack[PlanFields]) -> PlanFunction[P, R]: ...
@overload
def plan(**fields: Unpack[PlanFields]) -> Callable[[Callable[P, R]], PlanFunction[P, R]]: ...
def plan(code: Any = None, /, **fields: Any) -> Any:
    """Make a function a plan. Its parameters are the inputs, its docstring the objective, and its result the output."""
    scope = sys._getframe(1).f_locals
    if code is not None and not inspect.isfunction(code):
        raise mistake("@planray.plan decorates a function, and takes its options by name")
    for name in fields.keys() - PlanFields.__annotations__.keys():
        helper = f"call steps.{name} in its body" if name in ("success", "stop_when") else None
        cure = helper or choice(name, list(PlanFields.__annotations__), "options")
        raise mistake(f"@planray.plan has no option `{name}`", cure)

    def declare(code: Callable[P, R]) -> PlanFunction[P, R]:
        return PlanFunction(code, fields, scope)

    return declare(code) if code else declare
