"""`.step` and `.options`, as tools and plans have them, and the types that let a checker verify a call.

Both only pass the call to the plan that is being built. That lives in `planray.authoring`, which this layer cannot
import, so it announces itself through `building`.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from datetime import timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NoReturn,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from planray.contracts.errors import PlanrayError

if TYPE_CHECKING:
    from planray.specialists.tools.tool import Context

P = ParamSpec("P")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)

DurationLike = float | str | timedelta


class RetryFields(TypedDict, total=False):
    attempts: int
    backoff: DurationLike


class EstimateFields(TypedDict, total=False):
    time: DurationLike
    tokens: int
    cost: float


class FlowFields(TypedDict, total=False):
    """What every step may have, apart from the conditions that a loop tests for each item."""

    id: str
    description: str
    depends_on: object
    after: Literal["success", "any"]
    ensures: Callable[[Any], object]
    on_failure: Literal["fail", "replan", "continue", "ask", "compensate"]
    estimate: EstimateFields
    checkpoint: bool


class StepFields(FlowFields, total=False):
    when: bool
    requires: bool


class WaitFields(StepFields, total=False):
    timeout: DurationLike


class BlockFields(StepFields, total=False):
    """The fields of a step that may lead to a call."""

    risk: Literal["low", "medium", "high"]
    approval: bool


class AttemptFields(BlockFields, total=False):
    """The fields of a step that makes attempts."""

    retry: int | RetryFields
    timeout: DurationLike
    fallback: Callable[[], object]


class ToolFields(AttemptFields, total=False):
    undo: Callable[[Any], object]
    repeat: bool


class Recorder(Protocol):
    """A plan that is being built."""

    def call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], fields: Mapping[str, Any]) -> Any:
        """Add a step that calls a tool or a plan, and return a reference to its output."""

    def refuse_call(self, tool: str) -> NoReturn:
        """Raise, because a tool was called directly. It would run while the plan is built, with no policy or record."""


building: ContextVar[Recorder | None] = ContextVar("building", default=None)


def outside_a_plan(what: str) -> PlanrayError:
    message = f"{what} adds a step to a plan, so it works only inside a function that is decorated with @planray.plan"
    return PlanrayError("invalid_plan", message)


class _Takes(Protocol[P, R_co]):
    def _as_typed(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _TakesContextFirst(Protocol[P, R_co]):
    def _as_typed(self, ctx: "Context", *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _TakesContextLater(Protocol[R_co]):
    def _as_typed(self, *args: Any, ctx: "Context", **kwargs: Any) -> R_co: ...


class _StepMethod:
    """The type of `.step`: the function's own, less `ctx` and less `async`.

    An overloaded method would accept a wrong call by moving on to a looser overload. A descriptor settles on one
    signature before it sees the arguments. Python's types can remove only a leading parameter, so the arguments of a
    tool that has `ctx` anywhere else are left to the plan's validation.
    """

    @overload
    def __get__(self, maker: _TakesContextFirst[P, Awaitable[T]], owner: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, maker: _TakesContextFirst[P, T], owner: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, maker: _TakesContextLater[Awaitable[T]], owner: Any, /) -> Callable[..., T]: ...
    @overload
    def __get__(self, maker: _TakesContextLater[T], owner: Any, /) -> Callable[..., T]: ...
    @overload
    def __get__(self, maker: _Takes[P, Awaitable[T]], owner: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, maker: _Takes[P, T], owner: Any, /) -> Callable[P, T]: ...
    def __get__(self, maker: Any, owner: Any, /) -> Any:
        raise NotImplementedError("only type checkers see this descriptor")


class StepMaker(Generic[P, R_co]):
    """Something that a plan in Python can call."""

    if TYPE_CHECKING:
        step = _StepMethod()

        def _as_typed(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    else:

        def step(self, /, *args, **kwargs):
            """Add a step that makes this call. Returns a reference, which stands for its output in later steps."""
            if (plan := building.get()) is None:
                raise outside_a_plan(".step()")
            callee, fields = self._target()
            return plan.call(callee, args, kwargs, fields)

    def options(self, **fields: Unpack[ToolFields]) -> "StepMaker[P, R_co]":
        """The same, for a step that has these fields: `refund.options(approval=True).step(order="A1")`."""
        callee, earlier = self._target()
        return Configured(callee, {**earlier, **fields})

    def _target(self) -> tuple[Any, Mapping[str, Any]]:
        return self, {}


class Configured(StepMaker[P, R_co]):
    """A tool, a tool's name or a plan, with the fields for the steps that call it."""

    def __init__(self, callee: Any, fields: Mapping[str, Any]) -> None:
        self._callee, self._fields = callee, fields

    def _target(self) -> tuple[Any, Mapping[str, Any]]:
        return self._callee, self._fields
