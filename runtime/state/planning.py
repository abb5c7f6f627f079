"""The planning state of a run, and of each of its `goal` steps."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from planray.contracts.events import WaitClosed
from planray.contracts.plan import PlanVersion, Trigger
from planray.contracts.planning import Goal, Rejection
from planray.contracts.results import Failure

if TYPE_CHECKING:
    from planray.runtime.state.node import Node

ROUTINE_TRIGGERS: tuple[Trigger, ...] = ("every_step", "periodic", "horizon", "budget_low")
"""The triggers that ask the planner although nothing has failed. Carrying on after one does not count as a replan."""


class ReplanReason(NamedTuple):
    """Something that the planner must be told of."""

    trigger: Trigger
    reason: str
    failed: "Node | None" = None


@dataclass(eq=False)
class PlanningRound:
    """One round of planning: from its trigger, through any repairs and review, to a new version or none."""

    trigger: Trigger
    reason: str
    reasons_seen: int = 0
    """How many of the scope's `replan_reasons` were in the planner's latest request. Later ones need another round."""
    call: "Node | None" = None
    """The latest call to the planner. None when it must be asked, or asked again."""
    rejections: list[Rejection] = field(default_factory=list)
    repairs: int = 0
    """How many proposals the validator has rejected."""
    searches: int = 0
    """How many times the planner has asked for other tools."""
    proposed: PlanVersion | None = None
    """A valid version that is committed only when a person has approved it."""
    review: WaitClosed | None = None
    """What that person said."""


@dataclass(eq=False)
class PlanScope:
    """A goal or a plan with its versions: the root has one, and so has each `goal` step."""

    goal: Goal | None
    version: PlanVersion | None = None
    """The current one."""
    planning: PlanningRound | None = None
    """The round under way. No new step of this scope starts meanwhile."""
    replan_reasons: list[ReplanReason] = field(default_factory=list)
    """Those that no round has dealt with yet, oldest first."""
    unreviewed: int = 0
    """Steps that have succeeded since the planner was last asked."""
    accepted: bool = False
    """Whether the planner has seen this version's `success` fail, and left it so."""
    gave_up: Failure | None = None
    """Why the planner will not be asked again."""
    shapes: dict[str, int] = field(default_factory=dict)
    """For each plan that was revised, by its shape: how many calls had succeeded then. If the planner returns to a
    shape with no more successes, it is going round in circles."""
    answers: list[tuple[str, str]] = field(default_factory=list)
    """The planner's questions, each with its answer."""
    searches: list[str] = field(default_factory=list)
    """The words of each search for tools that the planner has asked for."""
    history: list[str] = field(default_factory=list)
    """A line for each earlier round, for the planner to read."""
    calls: int = 0
    """How many calls to the planner there have been."""

    def start_afresh(self) -> None:
        """Forget what went wrong under the current version, for a fork, a rollback or a retry."""
        self.replan_reasons, self.shapes = [], {}
        self.gave_up, self.accepted, self.unreviewed = None, False, 0
