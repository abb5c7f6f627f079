"""Writes the reference for settings and commands from the code. Run it with `make reference`.

A setting is described by the docstring under its field, and a command by its own `--help`. The part of each page above
`MARK` is written by hand, and is kept.
"""

import ast
import inspect
import json
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

from planray.cli import application
from planray.contracts.settings.core import Settings

MARK = "<!-- `make reference` writes the rest of this page from the code. -->\n"


def _types(annotation: Any) -> Iterator[Any]:
    """The annotation, and all that is nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from _types(argument)


def _described(model: type[BaseModel], name: str) -> tuple[type, str]:
    """The class that declares a field, and the docstring under the field."""
    owner = next(base for base in model.__mro__ if name in inspect.get_annotations(base))
    for field, after in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
        if isinstance(field, ast.AnnAssign) and field.target.id == name and isinstance(after, ast.Expr):
            return owner, " ".join(after.value.value.split())
    raise ValueError(f"{owner.__name__}.{name} is a setting, so it needs a docstring under it")


def _key(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return f"`{name}` (required)"
    default = field.get_default(call_default_factory=True)
    return f"`{name}`" if default in (None, "", [], {}) else f"`{name}` (`{json.dumps(default)}`)"


def _choices(field: FieldInfo, text: str) -> str:
    values = [value for each in _types(field.annotation) if get_origin(each) is Literal for value in get_args(each)]
    if all(f"`{value}`" in text for value in values):
        return ""
    return f" It can be {', '.join(f'`{value}`' for value in values)}."


def _table(model: type[BaseModel], path: str, seen: set[tuple[type, str]]) -> Iterator[str]:
    """The paragraphs for one table of `planray.toml`, and then for the tables inside it."""
    keys, repeated, inner = [], [], []
    for name, field in model.model_fields.items():
        owner, text = _described(model, name)
        types = list(_types(field.annotation))
        nested = next((each for each in types if inspect.isclass(each) and issubclass(each, BaseModel)), None)
        # A schedule's goal is most often text, so it is listed as a key.
        if nested and name != "goal":
            holder = get_origin(field.annotation)
            place = f"{path}{name}{'.NAME' if holder is dict else ''}"
            default = f" By default, `{field.default}`." if isinstance(field.default, int) else ""
            inner.append((f"[[{place}]]" if holder is list else f"[{place}]", text + default, nested))
        elif (owner, name) in seen:
            repeated.append(f"`{name}`")
        else:
            seen.add((owner, name))
            keys.append((_key(name, field), text + _choices(field, text)))

    alike = groupby(keys, key=lambda key: key[1])
    lines = [f"- {', '.join(key for key, _ in group)}: {text}" for text, group in alike]
    if lines := lines + [f"- {', '.join(repeated)}: As above."] * bool(repeated):
        yield "\n".join(lines)
    for heading, text, nested in inner:
        yield f"{'###' if path else '##'} `{heading}`"
        yield text
        yield from _table(nested, f"{heading.strip('[]')}.", seen)


def settings() -> Iterator[str]:
    yield "## Top-level keys"
    yield from _table(Settings, "", set())


def _commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _flags(command: Any) -> list[tuple[str, str]]:
    """Each flag as it is typed, with its help."""
    return [
        (
            " ".join(filter(None, [flag.opts[0], flag.metavar])),
            flag.help + (f" By default, {flag.default}." if flag.default else ""),
        )
        for flag in command.params
        if flag.param_type_name == "option" and not flag.hidden
    ]


def _usage(name: str, command: Any) -> str:
    words = [name]
    for argument in command.params:
        if argument.param_type_name == "argument":
            word = (argument.metavar or argument.name.upper()) + "..." * (argument.nargs < 0)
            words.append(word if argument.required else f"[{word}]")
    return " ".join(words)


def commands() -> Iterator[str]:
    every = dict(_commands(get_command(application())))
    uses = Counter(flag for command in every.values() for flag in _flags(command))
    usual = {flag for flag, count in uses.items() if count > 0.7 * len(every)}

    yield "## Commands"
    lines = []
    for name, command in every.items():
        shared = [f"`{flag[0].split()[0]}`" for flag in _flags(command) if uses[flag] > 1 and flag not in usual]
        takes = f" Takes {', '.join(shared)}." if shared else ""
        lines.append(f"- **`{_usage(name, command)}`**: {' '.join(command.help.split())}{takes}")
        lines += [f"  - `{flag}`: {text}" for flag, text in _flags(command) if uses[flag, text] == 1]
    yield "\n".join(lines)

    yield "## Shared flags"
    lines = []
    for flag, count in uses.items():
        without = ", ".join(f"`{name}`" for name, command in every.items() if flag not in _flags(command))
        if count > 1:
            lines.append(f"- `{flag[0]}`: {flag[1]}" + f" All commands take it, except {without}." * (flag in usual))
    yield "\n".join(lines)


def pages() -> Iterator[tuple[Path, str]]:
    """Each page, with the text that it should have."""
    for name, paragraphs in (("configuration.md", settings()), ("cli.md", commands())):
        path = Path(__file__).with_name(name)
        yield (
            path,
            "\n".join([path.read_text("utf-8").partition(MARK)[0] + MARK, *(f"{each}\n" for each in paragraphs)]),
        )


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, "utf-8")
