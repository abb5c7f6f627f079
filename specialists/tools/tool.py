"""`@tool`: a plain function, with what the runtime must know to call it safely. By default a tool is a write."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import math
import numbers
import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, get_args, overload

from pydantic import PydanticUserError, ValidationError

from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.planning import Note
from planray.contracts.tables import decode
from planray.contracts.tools import Principal, ToolSpec, stated_defaults
from planray.contracts.values import jsonable, with_tables
from planray.specialists.tools.resources import Resource, Resources, importable_name, resource
from planray.specialists.tools.signatures import Converted, Signature
from planray.specialists.tools.step_maker import StepMaker, building

__all__ = ["Context", "Function", "Tool", "resource", "tool"]

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Link(Protocol):
    """How a context reaches the executor that runs its call. Any thread may use it."""

    def progress(self, done: float, total: float | None, message: str) -> None: ...
    def save(self, state: Any) -> Future[None]: ...
    def cancelled(self) -> bool: ...


@dataclass(slots=True)
class Context:
    """What a tool knows about the call that it is making."""

    key: str = ""
    """The operation key: unique to this call, and the same in each of its attempts."""
    run: str = ""
    step: str = ""
    attempt: int = 1
    notes: list[Note] = field(default_factory=list, repr=False)
    resources: Resources | None = field(default=None, repr=False)
    principal: Principal = field(default_factory=Principal)
    """Who the run acts for. On a server, the token decides that."""
    deps: Any = field(default=None, repr=False)
    """The data that the run was submitted with as `deps`."""
    reply: dict[str, Any] | None = field(default=None, repr=False)
    """What a person said, if the last attempt raised `InputNeeded`."""
    saved: Any = field(default=None, repr=False)
    """What an earlier attempt at this call last gave to `save`. At first it is None."""
    link: Link | None = field(default=None, repr=False)
    _signal_url: Callable[[str], str] | None = field(default=None, repr=False)

    @property
    def cancelled(self) -> bool:
        """Whether the call should stop: it has timed out, or it is a read that is no longer wanted.

        Once a tool has seen True here, what it returns is taken to be incomplete, and is not used.
        """
        return self.link is not None and self.link.cancelled()

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Say how far the call has got. It is cheap enough for any loop, and is the tool's `heartbeat`."""
        done, total = _amount(done), None if total is None else _amount(total)
        if self.link:
            self.link.progress(done, total, message)

    async def save(self, state: Any) -> None:
        """Store `state` for the next attempt, or `reconcile`, to find in `saved`. It is on disk when this returns.

        Raises `PlanrayError` if it cannot be stored, or if this attempt is over.
        """
        if self.link:
            await asyncio.wrap_future(self.link.save(state))
        else:
            self.saved = state

    def save_sync(self, state: Any) -> None:
        """`save`, for a tool that is not async."""
        if self.resources and asyncio._get_running_loop() is self.resources.loop:
            raise PlanrayError("invalid_tool", "an async tool must write `await ctx.save(...)`, not `ctx.save_sync`")
        if self.link:
            self.link.save(state).result()
        else:
            self.saved = state

    def signal_url(self, name: str) -> str:
        """An address to give an outside service. A POST to it is the signal `name` to this run, and needs no token."""
        if self._signal_url is None:
            raise PlanrayError("no_executor", "a signal URL belongs to a run, and this call is not part of one")
        return self._signal_url(name)

    def observe(self, text: str, refutes: str | None = None) -> None:
        """Tell the Replanner something beside the result. `refutes` names an assumption that turned out false."""
        self.notes.append(Note(text=text, refutes=refutes))

    async def use(self, wanted: Resource[T]) -> T:
        """The value of a `@resource`, opened now if this executor has not opened it yet."""
        return await self._open_resources().use(wanted)

    def use_sync(self, wanted: Resource[T]) -> T:
        """`use`, for a tool that is not async."""
        resources = self._open_resources()
        if asyncio._get_running_loop() is resources.loop:
            raise PlanrayError("invalid_tool", "an async tool must write `await ctx.use(...)`, not `ctx.use_sync(...)`")
        return asyncio.run_coroutine_threadsafe(resources.use(wanted), resources.loop).result()

    def _open_resources(self) -> Resources:
        if self.resources is None:
            raise PlanrayError("no_executor", "resources belong to an executor, and this call is not part of a run")
        return self.resources


def _amount(value: float) -> float:
    """A number of any library as a plain one, so that a bad one raises in the tool that gave it."""
    if type(value) is int:
        return value
    if not math.isfinite(value):
        raise ValueError(f"progress needs finite numbers, not {value}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


class Options(TypedDict, total=False):
    """The keyword arguments of `@tool`."""

    name: str
    description: str
    effect: Literal["read", "idempotent", "write"]
    risk: Literal["low", "medium", "high"]
    specialist: str
    permissions: Sequence[str]
    untrusted: bool
    concurrency: int | None
    rate: str | None
    pause_by: str | None
    timeout: float | str | None
    heartbeat: float | str | None
    settle: float | str
    cache: float | str | None
    version: str


class Function:
    """A user's function, called with those of a call's arguments that it names, and the context if it asks for it."""

    def __init__(self, code: Callable[..., Any]) -> None:
        self.code = code
        self.fences = False
        """For a reconciler: whether it voids the operation key."""
        self.inner, self.bound = _without_partial(code)
        """The function itself, and the arguments that a `partial` gives it. No plan sees or changes those."""
        source = getattr(inspect.unwrap(self.inner), "__code__", None)
        self.place = f"{source.co_filename}:{source.co_firstlineno}" if source else repr(self.inner)
        self.is_async = inspect.iscoroutinefunction(code)
        if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
            raise self.invalid("a tool must return its result, not yield it")
        parameters = [each for name, each in inspect.signature(code).parameters.items() if name not in self.bound]
        for each in parameters:
            if each.name == "self":
                raise self.invalid("a method needs its object; write `tool(instance.method)`")
            if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
                raise self.invalid(f"a plan gives arguments by name, so `{each.name}` cannot be positional")
        self.context = next((each.name for each in parameters if _is_context(each)), None)
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD and each.name != self.context]
        self.names = [each.name for each in named]
        self.required = [each.name for each in named if each.default is each.empty]

    def __call__(self, kwargs: dict[str, Any], ctx: Context) -> Any:
        taken = dict(kwargs) if self.takes_any else {name: kwargs[name] for name in self.names if name in kwargs}
        if self.context:
            taken[self.context] = ctx
        return self.code(**taken | self.bound)

    def is_top_level_of(self, module: str) -> bool:
        return self.code.__module__ == module and "." not in getattr(self.code, "__qualname__", ".")

    def invalid(self, reason: str) -> PlanrayError:
        return PlanrayError("invalid_tool", f"{self.place}: {reason}")


def _without_partial(code: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    bound: dict[str, Any] = {}
    while isinstance(code, functools.partial):
        bound = code.keywords | bound
        code = code.func
    return code, bound


def _is_context(parameter: inspect.Parameter) -> bool:
    kind = parameter.annotation
    if isinstance(kind, str):
        return bool(re.fullmatch(r"""['"]?(planray\.)?Context( \| None)?['"]?""", kind))
    return kind is Context or Context in get_args(kind) or (parameter.name == "ctx" and kind is parameter.empty)


class Tool(StepMaker[P, R]):
    """A function that plans can call. Calling it yourself calls the function, with none of the runtime's guarantees."""

    def __init__(self, code: Callable[P, R], declared: Mapping[str, Any], scope: Mapping[str, Any]) -> None:
        self.function = Function(code)
        # A `partial` has a name and a docstring of its own only if someone gave it them.
        described: Callable[..., Any] = code if hasattr(code, "__name__") else self.function.inner
        functools.update_wrapper(self, described, updated=())
        self.__wrapped__ = code
        self.reconciler: Function | None = None
        self.undo: Tool[..., Any] | None = None
        try:
            self._declared = ToolSpec.model_validate({"name": getattr(described, "__name__", None), **declared})
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc'])) or 'options'}: {fault['msg']}" for fault in error.errors())
            raise self.function.invalid("; ".join(faults)) from None
        if (by := self._declared.pause_by) and not (by in self.function.names or self.function.takes_any):
            raise self.function.invalid(f"pause_by: `{by}` is not one of its parameters")
        # An annotation may be a string that names a local class. It is evaluated later, when the enclosing function
        # may have returned, so keep the local names that it mentions.
        words = set(re.findall(r"\w+", repr(getattr(self.function.inner, "__annotations__", ""))))
        self._scope = {name: scope[name] for name in words if name in scope}

    @staticmethod
    def from_spec(spec: ToolSpec, call: Callable[[dict[str, Any], Context], Awaitable[Any]]) -> "Tool[..., Any]":
        """A tool whose schema is given, not read from annotations."""
        return _Described(call, dict(spec), {})

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if plan := building.get():
            plan.refuse_call(self.name)
        result: R = self.function.code(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = importable_name(self, self.function.code)
        if name is None:
            return super().__reduce_ex__(protocol)
        # The tool is pickled by name, and another process imports it. A reconciler or compensator that was attached
        # outside the top level of its module would be missing there, so it is pickled along with the name.
        parts = {"reconciler": self.reconciler, "undo": self.undo and self.undo.function}
        added = {
            part: getattr(self, part)
            for part, function in parts.items()
            if function and not function.is_top_level_of(self.__module__)
        }
        return _imported, (self.__module__, name), added or None

    @property
    def name(self) -> str:
        return self._declared.name

    @property
    def hidden(self) -> bool:
        return self._declared.hidden

    @property
    def declared(self) -> ToolSpec:
        """Its options, without the schemas that `spec` adds."""
        return self._declared

    @property
    def writes(self) -> bool:
        return self._declared.effect != "read"

    @property
    def spec(self) -> ToolSpec:
        links = {
            "reconciles": self.reconciler is not None,
            "fences": self.reconciler is not None and self.reconciler.fences,
            "compensator": self.undo.name if self.undo else None,
        }
        return self._declared.model_copy(update=self._schemas() | links)

    @overload
    def reconcile(self, code: F) -> F: ...
    @overload
    def reconcile(self, *, fences: bool = False) -> Callable[[F], F]: ...
    def reconcile(self, code: Any = None, *, fences: bool = False) -> Any:
        """Name the function that finds out whether a write in doubt happened.

        It takes the tool's parameters, or some of them. It returns the write's result or `NOT_APPLIED`, and raises if
        it cannot tell. `fences=True` declares that it also makes the service refuse `ctx.key` from then on.
        """
        if not isinstance(fences, bool) or not (code is None or callable(code)):
            raise self.function.invalid(f"write @{self.name}.reconcile or @{self.name}.reconcile(fences=True)")

        def attach(code: F) -> F:
            reconciler = self._as_reconciler(code)
            if fences and not (reconciler.context and self.function.context):
                raise reconciler.invalid("to fence by `ctx.key`, the tool and its reconciler must both take `ctx`")
            reconciler.fences, self.reconciler = fences, reconciler
            return code

        return attach if code is None else attach(code)

    def _as_reconciler(self, code: Callable[..., Any]) -> Function:
        reconciler = Function(code)
        unknown = [name for name in reconciler.required if name not in (*self._argument_names(), *self.function.bound)]
        if unknown and not self.function.takes_any:
            raise reconciler.invalid(f"`{unknown[0]}` is not a parameter of {self.name}")
        return reconciler

    @overload
    def compensate(self, code: Callable[..., T], /) -> "Tool[..., T]": ...
    @overload
    def compensate(self, /, **options: Unpack[Options]) -> "Callable[[Callable[..., T]], Tool[..., T]]": ...
    def compensate(self, code: Any = None, /, **options: Any) -> Any:
        """Name the function that undoes this tool's write. It takes the write's result, and is a write itself."""
        scope = sys._getframe(1).f_locals
        shared = self._declared.model_dump(include={"specialist", "permissions", "timeout", "settle"})
        declared = shared | options | {"name": f"{self.name}/undo", "hidden": True}

        def attach(code: Callable[..., T]) -> Tool[..., T]:
            self.undo = _Undo(code, declared, scope)
            return self.undo

        return attach(code) if code else attach

    def convert(self, args: Mapping[str, Any]) -> Converted:
        """The arguments as the function wants them. Raises `ToolError` if they do not fit."""
        return Converted(self._signature.convert(args), args)

    def invoke(self, kwargs: dict[str, Any], ctx: Context) -> Any:
        return self.function(kwargs, ctx)

    def _schemas(self) -> dict[str, Any]:
        read = self._signature
        description = self._declared.description or read.description
        return {"description": description, "parameters": read.parameters, "returns": read.returns}

    def _argument_names(self) -> list[str]:
        return self.function.names

    def _arguments(self, parameters: dict[str, inspect.Parameter]) -> dict[str, inspect.Parameter]:
        return parameters

    @functools.cached_property
    def _signature(self) -> Signature:
        # Read on first use, so that an annotation may name a class that is defined further down.
        function = self.function
        try:
            read = inspect.signature(function.code)
            parameters = {
                name: each.replace(annotation=self._evaluated(each.annotation))
                for name, each in read.parameters.items()
                if name != function.context and name not in function.bound
            }
            returns = read.empty
            with contextlib.suppress(NameError):  # It may be imported under TYPE_CHECKING, and is only a hint.
                returns = self._evaluated(read.return_annotation)
            return Signature(self, self._arguments(parameters), returns)
        except (NameError, AttributeError, PydanticUserError) as error:
            cause = re.split(r"\. Set `|\n", str(error))[0]
            if isinstance(error, NameError):
                cause += "; arguments are converted to their types, so import those outside `if TYPE_CHECKING`"
            raise function.invalid(f"the annotations of {self.name} do not describe plain data: {cause}") from None

    def _evaluated(self, annotation: Any) -> Any:
        if not isinstance(annotation, str):
            return annotation
        code = inspect.unwrap(self.function.inner)
        names = getattr(code, "__globals__", None) or vars(sys.modules[code.__module__])
        return eval(
            annotation, names, {each.__name__: each for each in getattr(code, "__type_params__", ())} | self._scope
        )


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


class _Undo(Tool[..., T]):
    """A compensator. Its one argument is `result`, whatever its function calls it."""

    def __init__(self, code: Callable[..., T], declared: Mapping[str, Any], scope: Mapping[str, Any]) -> None:
        super().__init__(code, declared, scope)
        self.function = _OfResult(code)

    def _as_reconciler(self, code: Callable[..., Any]) -> Function:
        return _OfResult(code)

    def _arguments(self, parameters: dict[str, inspect.Parameter]) -> dict[str, inspect.Parameter]:
        unused = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY)
        return {"result": parameters[self.function.names[0]] if self.function.names else unused}


class _OfResult(Function):
    """A function that is called with one argument, the result of a write, whatever it calls that parameter."""

    def __init__(self, code: Callable[..., Any]) -> None:
        super().__init__(code)
        if len(self.required) > 1:
            raise self.invalid("a compensator, and its reconciler, take one argument: the result of the write")

    def __call__(self, kwargs: dict[str, Any], ctx: Context) -> Any:
        return super().__call__(dict.fromkeys(self.names[:1], kwargs["result"]), ctx)


class _Described(Tool[..., Any]):
    """A tool that takes its arguments as one mapping, checked against a given JSON Schema."""

    def convert(self, args: Mapping[str, Any]) -> Converted:
        from planray.runtime.language.arguments import converted
        from planray.runtime.language.validator import check_arguments

        args = with_tables(args, lambda table: jsonable(decode(table)))
        if problems := check_arguments(self._declared.parameters, dict(args)):
            raise ToolError("; ".join(map(str, problems[:5])), code="invalid_arguments")
        sent = converted(self._declared.parameters, dict(args))
        return as_converted(self, sent)

    def invoke(self, kwargs: dict[str, Any], ctx: Context) -> Any:
        return self.function.code(kwargs, ctx)

    def _schemas(self) -> dict[str, Any]:
        return {}

    def _argument_names(self) -> list[str]:
        return list(self._declared.parameters.get("properties", ()))


def as_converted(tool: Tool[..., Any], args: dict[str, Any]) -> Converted:
    """For arguments that need no more converting. Only a function's signature fills in defaults; a schema does not."""
    return Converted(args, args, stated_defaults(tool.spec, args) if isinstance(tool, _Described) else ())


@overload
def tool(code: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(code: Any = None, /, **options: Any) -> Any:
    """Make a sync or async function a tool. Its schema comes from its annotations and its docstring."""
    scope = sys._getframe(1).f_locals
    if code is not None and not callable(code):
        raise PlanrayError("invalid_tool", f"@tool takes its options by name, as in @tool(name={code!r})")
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        known = ", ".join(Options.__annotations__)
        raise PlanrayError("invalid_tool", f"@tool has no option `{unknown[0]}`; it has {known}")

    def declare(code: Callable[P, R]) -> Tool[P, R]:
        return Tool(code, options, scope)

    return declare(code) if code else declare
