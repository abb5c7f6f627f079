"""What a runtime or a server is asked to be made of. It is checked before any tool is loaded or any home is opened."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from planray.actors.hosting.host import Deployment, Host
from planray.authoring.built import BuiltPlan, PythonPlan
from planray.authoring.loading import load_plan, split_name
from planray.config import config_file, default_address, default_model, load_settings
from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.contracts.tools import names_a_module
from planray.specialists.planning.interface import Planner
from planray.specialists.tools.tool import Tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model

ModelLike: TypeAlias = "str | Model"
"""`PROVIDER:NAME`, or a Pydantic AI model."""
ConfigLike = str | Path | Mapping[str, Any] | Settings
ToolSource = Tool[..., Any] | PythonPlan | str | Path
"""A tool, a file or module of tools, or a plan in Python, itself or as `flows.py:refunds`, for the tools it names."""


@dataclass(frozen=True)
class RuntimeOptions:
    """The arguments of a `Runtime`, checked, with defaults taken from the environment and the configuration file."""

    tools: list[Tool[..., Any] | str | Path]
    settings: Settings
    planner: Planner | None
    address: str | None
    in_process: bool
    metrics_port: int | None
    launch: dict[str, Any]
    """The tools, model and configuration file by name. Each run stores them, so `planray resume` needs no flags."""
    tools_of_plans: Sequence[Tool[..., Any]] = ()
    """They give way to any other tool of the same name."""
    python_plans: Mapping[str, BuiltPlan] = field(default_factory=dict)
    """The plans that the sources of tools, `[plans]` and `[schedules]` name as `flows.py:refunds`, by that text."""
    given_model: "Model | None" = None
    """The planner's model, if it was given as an object."""
    host: Callable[[Deployment], Host] | None = None
    """Makes a host in place of the usual one. `planray.testing` gives this."""
    agents: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_arguments(
        cls,
        tools: Sequence[ToolSource] | ToolSource = (),
        model: "ModelLike | None" = None,
        planner: Planner | None = None,
        address: str | None = None,
        in_process: bool = False,
        config: ConfigLike | None = None,
        metrics_port: int | None = None,
    ) -> Self:
        """Raises `invalid_argument` or `invalid_config`."""
        if address and in_process:
            raise PlanrayError("invalid_argument", "give either a Ray address or in_process, not both")
        if planner is not None and not all(callable(getattr(planner, name, None)) for name in ("plan", "replan")):
            raise PlanrayError("invalid_argument", "a planner needs `async plan(request)` and `async replan(request)`")
        if metrics_port is not None and not (isinstance(metrics_port, int) and 0 <= metrics_port <= 65535):
            raise PlanrayError("invalid_argument", f"metrics_port is a number from 0 to 65535, not {metrics_port!r}")
        sources = [tools] if isinstance(tools, str | Path | PythonPlan) or callable(tools) else list(tools)
        name, given = (model, None) if model is None or isinstance(model, str) else (None, model)
        settings = load_settings(config, model=name)
        if given is not None:
            from planray.specialists.models.given import with_given_model

            settings = with_given_model(settings, given)
        file = None if isinstance(config, Mapping | Settings) else config_file(config)
        launch = {
            "tools": [_named(source) for source in sources if isinstance(source, str | Path)],
            "model": (name or default_model()) if given is None else None,
            "config": file and str(file),
        }
        texts = [*sources, *settings.plans.values(), *(schedule.plan for schedule in settings.schedules.values())]
        by_name = {str(text): load_plan(*named, settings) for text in texts if (named := split_name(text))}
        plans = [*by_name.values(), *(source._built() for source in sources if isinstance(source, PythonPlan))]
        others = [source for source in sources if not isinstance(source, PythonPlan) and not split_name(source)]
        address, of_plans = address or default_address(), [tool for plan in plans for tool in plan.tools]
        return cls(others, settings, planner, address, in_process, metrics_port, launch, of_plans, by_name, given)


def _named(source: str | Path) -> str:
    """A tools file by a path that works from any folder; a module by its name."""
    if named := split_name(source):
        return f"{_named(named[0])}:{named[1]}"
    return str(source if names_a_module(source) else Path(source).expanduser().absolute())
