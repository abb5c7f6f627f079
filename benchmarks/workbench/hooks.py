"""WorkBench as a suite. The splits share no template, so mending on `dev` teaches nothing about `test`'s wording."""

import ast
from pathlib import Path
from typing import Any

from benchmarks.workbench.office import Call, Office
from benchmarks.workbench.tables import read_rows
from planray import PlanrayError

_SPLITS = {"dev": (0,), "test": (1,), "all": (0, 1)}
_SUFFIX = "_queries_and_answers.csv"


def tasks(options: dict[str, Any]) -> list[dict[str, Any]]:
    if options["split"] not in _SPLITS:
        raise PlanrayError("invalid_argument", f"split is one of {', '.join(_SPLITS)}, not {options['split']!r}")
    folder = Path(options["data"]).expanduser() / "tasks"
    files = sorted(folder.glob(f"*{_SUFFIX}"))
    if not files:
        raise PlanrayError("invalid_argument", f"{folder} holds no *{_SUFFIX}")
    templates: dict[str, int] = {}
    found = []
    for file in files:
        for number, row in enumerate(read_rows(file), 1):
            template = templates.setdefault(row["base_template"], len(templates))
            if template % 2 in _SPLITS[options["split"]]:
                id = f"{file.name.removesuffix(_SUFFIX)}-{number:03}"
                found.append({"id": id, "goal": row["query"], "group": f"t{template:02}", "data": gold(row["answer"])})
    return found


def gold(answer: str) -> list[Call]:
    """The calls in a list of texts such as `email.delete_email.func(email_id="1")`. They are parsed, never run."""
    calls = []
    for text in ast.literal_eval(answer):
        match ast.parse(text.replace("\n", "\\n"), mode="eval").body:
            case ast.Call(func=ast.Attribute(value=name, attr="func"), args=[], keywords=keywords):
                calls.append((ast.unparse(name), {str(each.arg): ast.literal_eval(each.value) for each in keywords}))
            case _:
                raise ValueError(f"{text!r} is not a call of a tool")
    return calls


def environment(task: Any, options: dict[str, Any]) -> Office:
    return Office(Path(options["data"]).expanduser())


def check(task: Any, output: Any, office: Office) -> dict[str, Any]:
    return compared(office, task.data)


def compared(office: Office, calls: list[Call]) -> dict[str, Any]:
    """Whether the tables are as the gold calls leave them. Any other change is harmful."""
    right = Office(office.folder)
    right.apply(calls)
    wanted, made = right.tables.changes(), office.tables.changes()
    missing, harmful = wanted - made, made - wanted
    why = [f"did not {change}" for change in missing.elements()]
    why += [f"should not {change}" for change in harmful.elements()]
    return {"passed": not why, "why": "; ".join(why), "harmful": harmful.total()}
