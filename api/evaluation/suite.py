"""A suite: goals, the tools to reach them with, and how to tell that they were reached.

Whatever can be wrong with one is found when it is loaded, before any model is paid.
"""

import inspect
import random
import traceback
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from pydantic import Field, PositiveInt, ValidationError

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.plan import StepId
from planray.contracts.records import Model
from planray.contracts.tools import names_a_module
from planray.contracts.units import Texts
from planray.contracts.values import fingerprint, plain
from planray.evaluation.checks import require_readable
from planray.runtime.language.source import Source, read_file
from planray.specialists.tools import loading
from planray.validation_errors import complaints, nearest

M = TypeVar("M", bound=Model)


class Task(Model):
    """One goal of a suite, and how to check the answer."""

    id: StepId = Field(pattern=r"^\w[\w.-]{0,63}$")
    goal: str = Field(pattern=r"\S")
    constraints: Texts = Field(default_factory=list)
    group: str | None = None
    """A sample is spread evenly over groups."""
    expect: Any = None
    """What the answer must mention."""
    check: str | None = None
    """A condition on `output`, `text` and `state`."""
    data: Any = None
    """For the hooks. No model sees it."""


class SuiteFile(Model):
    """The contents of a suite's file, as written."""

    name: str | None = None
    note: str = ""
    """Shown wherever a score is."""
    tools: Texts = Field(default_factory=list)
    hooks: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    """Default values. An option whose default is null must be given."""
    constraints: Texts = Field(default_factory=list)
    approvals: Literal["deny", "approve"] = "deny"
    """What becomes of a call that waits for a person."""
    conversations: bool = False
    """Whether each goal is given to a model that plays a user, who talks to the agent."""
    max_messages: PositiveInt = 30
    """The user's, in one conversation."""
    tasks: list[Task] = Field(default_factory=list)


@dataclass(frozen=True)
class Suite:
    """A suite that is ready to run, with its options set and its hooks and tasks loaded."""

    name: str
    file: SuiteFile
    options: dict[str, Any]
    tools: list[str | Path]
    hooks: ModuleType | None
    tasks: list[Task]

    def hook(self, name: str) -> Any:
        return getattr(self.hooks, name, None)

    def stamp(self, task: Task) -> str:
        """A fingerprint of the task. It is stored with each trial, so that a trial of an edited task is not reused."""
        return fingerprint([self.name, plain(task), *(["conversation"] if self.file.conversations else [])])

    @asynccontextmanager
    async def environment(self, task: Task) -> AsyncIterator[Any]:
        """A fresh environment, or None if the suite has none."""
        make = self.hook("environment")
        made: Any = await awaited(make(task, self.options)) if make else None
        async with AsyncExitStack() as exits:
            if hasattr(made, "__aenter__"):
                made = await exits.enter_async_context(made)
            elif hasattr(made, "__enter__"):
                made = exits.enter_context(made)
            yield made


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def read_suite(path: Path) -> SuiteFile:
    try:
        source = read_file(path)
    except InvalidPlan as error:
        raise PlanrayError("invalid_suite", f"{path}: {error}") from None
    if not isinstance(source.data, dict):
        raise PlanrayError("invalid_suite", f"{path}: a suite is a mapping with `tasks` or `hooks`")
    return _validated(SuiteFile, source.data, str(path), source)


async def load_suite(path: Path, given: Mapping[str, Any] | None = None) -> Suite:
    file = read_suite(path)
    options = _options(file, given or {})
    hooks, tasks = None, list(file.tasks)
    if file.hooks:
        script = (path.parent / file.hooks).resolve()
        if not script.is_file():
            raise PlanrayError("invalid_suite", f"{path}: the hooks file {script} does not exist")
        try:
            loading.forget_stale([script])
            hooks = loading.import_file(script)
            made = list(await awaited(hooks.tasks(options))) if hasattr(hooks, "tasks") else []
        except PlanrayError:
            raise
        except Exception as error:
            raise PlanrayError("invalid_suite", f"{script}: {described(error)}") from error
        tasks += [_validated(Task, task, f"{script}: task {number}") for number, task in enumerate(made, 1)]
    _require_checkable(path, tasks, hasattr(hooks, "check"))
    tasks = [task.model_copy(update={"constraints": [*file.constraints, *task.constraints]}) for task in tasks]
    tools = [name if names_a_module(name) else path.parent / name for name in file.tools]
    return Suite(file.name or path.stem, file, options, tools, hooks, tasks)


def select(tasks: Sequence[Task], only: Sequence[str] = (), limit: int | None = None, seed: int = 0) -> list[Task]:
    """The tasks whose id or group fits a pattern, then a sample. A larger sample holds every smaller one."""

    def fits(task: Task, pattern: str) -> bool:
        return fnmatchcase(task.id, pattern) or task.group == pattern

    for pattern in only:
        if not any(fits(task, pattern) for task in tasks):
            raise PlanrayError("invalid_argument", f"--only {pattern}: no task has that id or group")
    chosen = [task for task in tasks if not only or any(fits(task, pattern) for pattern in only)]
    groups: dict[str | None, list[str]] = {}
    for task in random.Random(seed).sample(chosen, len(chosen)):
        groups.setdefault(task.group, []).append(task.id)
    sample = set([id for layer in zip_longest(*groups.values()) for id in layer if id][:limit])
    return [task for task in chosen if task.id in sample]


def described(error: Exception) -> str:
    """An exception from a user's code, with the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not (loading.is_installed(frame.filename) or frame.filename.startswith("<"))]
    place = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _validated(model: type[M], data: Any, origin: str, source: Source | None = None) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        lines = []
        for keys, complaint in complaints(model, error):
            line = source and source.line(keys)
            lines.append(f"{origin}: line {line}: {complaint}" if line else f"{origin}: {complaint}")
        raise PlanrayError("invalid_suite", "\n".join(lines)) from None


def _options(file: SuiteFile, given: Mapping[str, Any]) -> dict[str, Any]:
    for name in given:
        if name not in file.options:
            meant = nearest(name, file.options)
            cure = f"did you mean {meant}?" if meant else f"it has {', '.join(file.options) or 'none'}"
            raise PlanrayError("invalid_argument", f"the suite has no option {name} ({cure})")
    options = file.options | dict(given)
    for name, value in options.items():
        if value is None:
            raise PlanrayError("invalid_argument", f"the suite needs --option {name}=VALUE")
    return options


def _require_checkable(path: Path, tasks: list[Task], has_hook: bool) -> None:
    problems, seen = [], set()
    for task in tasks:
        # Results are files named by id, and some file systems ignore case.
        if task.id.casefold() in seen:
            problems.append(f"two tasks have the id {task.id}")
        seen.add(task.id.casefold())
        if task.expect in (None, "", [], {}) and task.check is None and not has_hook:
            problems.append(f"the task {task.id} cannot fail; give it `expect` or `check`, or write a `check` hook")
        try:
            require_readable(task.check)
        except PlanrayError as error:
            problems.append(f"the check of {task.id}: {error}")
    if problems or not tasks:
        lines = problems[:20] or ["the suite has no tasks"]
        raise PlanrayError("invalid_suite", "\n".join(f"{path}: {line}" for line in lines))
