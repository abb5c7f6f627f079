"""`.step` and `.options`, as tools and plans have them, and the types that let a checker verify a call.

Both only pass the call to the plan that is being built. That lives in `planray.authoring`, which this layer cannot
import, so it announces itself through `building`.
"""

from collections.abc import Callable, Mapping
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
)

from planray.contracts.errors import PlanrayError

if TYPE_CHECKING:
    from planray.specialists.tools.step_typing import StepMethod

P = ParamSpec("P")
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


class StepMaker(Generic[P, R_co]):
    """Something that a plan in Python can call."""

    if TYPE_CHECKING:
        step = StepMethod()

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
