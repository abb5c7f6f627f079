"""A plan in Python as the rest of Planray takes it: its data, its tools, its lines and the type of its output.

Every way in imports this module, so it imports nothing heavy.
"""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError
from typing_extensions import TypeVar

from planray.authoring.drafts import Draft, PythonProblem
from planray.contracts.errors import InvalidPlan, PlanrayError, Problem
from planray.contracts.values import pack, plain, preview

if TYPE_CHECKING:
    from planray.specialists.tools.tool import Tool

T_co = TypeVar("T_co", covariant=True, default=Any)


class PythonPlan(ABC, Generic[T_co]):
    """A function decorated with `@planray.plan`, or what calling it returned."""

    @abstractmethod
    def _built(self) -> "BuiltPlan[T_co]": ...


class BuiltPlan(PythonPlan[T_co]):
    """A plan with its inputs, ready for `planray.run`, `submit` or `check`. Printing it gives its YAML."""

    tools: "list[Tool[..., Any]]"
    """The tools that it names, apart from those that it names only as text."""

    def __init__(
        self,
        plan: Draft,
        defaults: Mapping[str, Any],
        inputs: Mapping[str, Any],
        tools: "list[Tool[..., Any]]",
        types: Mapping[str, Any],
    ) -> None:
        """`types` has the annotation of each parameter, and of `return`."""
        from planray.authoring.writer import Writer

        self._plan, self.tools = plan, tools
        self._parameters = {name: kind for name, kind in types.items() if name != "return"}
        self._returns = types["return"]
        self._inputs = plain(defaults, "inputs") | self._converted_inputs(inputs)
        writer = Writer(plan, self._inputs)
        self._data, self._places = writer.data(), writer.places

    def __repr__(self) -> str:
        return f"<built plan {self._plan.name}>"

    def __str__(self) -> str:
        return self.yaml()

    def data(self) -> dict[str, Any]:
        """What a plan file would hold. The arguments that it was built with are the defaults of its inputs."""
        data: dict[str, Any] = plain(self._data, "plan")
        return data

    def yaml(self) -> str:
        """The text of a plan file that runs the same. Raises `unprintable_value` for a value that YAML would change."""
        from planray.authoring.writer import Writer
        from planray.runtime.language.source import read
        from planray.runtime.language.yaml_writer import as_yaml

        data = Writer(self._plan, self._inputs, for_yaml=True).data()
        text = f"{as_yaml(data)}\n"
        if changed := _first_difference(data, read(text).data, "plan"):
            raise PlanrayError(
                "unprintable_value", f"YAML cannot hold {changed} exactly; make it an input, given when the plan is run"
            )
        return text

    def _built(self) -> "BuiltPlan[T_co]":
        return self

    def _converted_inputs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given` as plain data, after each value has been converted to its parameter's type."""
        from planray.runtime.language.spelling import choice

        inputs = {}
        for name, value in given.items():
            if name not in self._parameters:
                cure = choice(name, list(self._parameters), "inputs") if self._parameters else "it has none"
                raise PlanrayError("invalid_argument", f"{self._plan.name} has no input {name} ({cure})")
            try:
                inputs[name] = plain(converted(self._parameters[name], value), f"the input {name}")
            except ValidationError as error:
                message = f"the input {name}: {error.errors()[0]['msg']}, but it is {preview(value, 60)}"
                raise PlanrayError("invalid_argument", message) from None
        return inputs

    def _located(self, problem: Problem) -> Problem:
        """`problem` at the line that added the innermost step in its path."""
        step, place = self._data, self._places[id(self._data)]
        path = re.match(r"(steps\[\d+\]\.?)*", problem.path)
        for index in re.findall(r"\d+", path[0] if path else ""):
            step = step["steps"][int(index)]
            place = self._places.get(id(step), place)
        return PythonProblem(problem.code, problem.message, problem.path, place.line, problem.suggestion, place.file)

    def _typed(self, output: Any) -> Any:
        """A run's output as the type that the function says it returns. One that does not fit stays plain data."""
        try:
            return converted(_with_gaps(self._returns), output)
        except ValidationError as error:
            fault = error.errors()[0]
            where = "".join(f"[{part!r}]" for part in fault["loc"][1:])
            message = f"output{where} is not what {self._plan.name} says it returns, so it is left as plain data"
            warnings.warn(f"{message}: {fault['msg']}", stacklevel=2)
            return output


def built(plan: object) -> BuiltPlan | None:
    """`plan`, built, if it is a plan in Python."""
    return plan._built() if isinstance(plan, PythonPlan) else None


@contextmanager
def python_lines(plan: BuiltPlan | None) -> Iterator[None]:
    """Give the problems that are found in a built plan's data the lines of its function."""
    try:
        yield
    except InvalidPlan as error:
        if plan is None:
            raise
        raise InvalidPlan([plan._located(problem) for problem in error.problems]) from None


def converted(kind: Any, value: Any) -> Any:
    """`value` as the type `kind`. Raises `ValidationError`."""
    # pydantic takes no settings for a model or a dataclass, but does for a list of them.
    adapter: TypeAdapter[list[Any]] = TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))
    return adapter.validate_python([value], by_name=True)[0]


def _with_gaps(kind: Any) -> Any:
    """`kind` or None, and the same for its members: a step or an item that failed or was skipped gives None."""
    origin: Any = get_origin(kind)
    if origin in (list, dict, tuple):
        kind = origin[tuple(member if member is ... else _with_gaps(member) for member in get_args(kind))]
    return None if kind is None else kind | None


def _first_difference(data: Any, again: Any, path: str) -> str | None:
    if isinstance(data, list) and isinstance(again, list):
        data, again = dict(enumerate(data)), dict(enumerate(again))
    if not (isinstance(data, dict) and isinstance(again, dict) and pack(list(data)) == pack(list(again))):
        return None if pack(data) == pack(again) else path
    paths = {key: f"{path}.{key}" if isinstance(key, str) else f"{path}[{key}]" for key in data}
    return next(filter(None, (_first_difference(data[key], again[key], paths[key]) for key in data)), None)
