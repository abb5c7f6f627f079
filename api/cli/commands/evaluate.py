"""The command that measures planning against simpler ways, on a suite of the user's own tasks."""

import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from planray.cli import options
from planray.cli.assignments import assigned
from planray.cli.exits import FAILED
from planray.cli.terminal import counted, one_line, out, out_json, say, table
from planray.contracts.errors import PlanrayError
from planray.contracts.values import to_json

if TYPE_CHECKING:
    from planray.evaluation.summary import Report

Names = list[str] | None


async def eval(
    suite_file: Annotated[Path, Argument(metavar="SUITE", help="A YAML or JSON file of tasks.")],
    baselines: Annotated[Names, Option("--baseline", metavar="react,chain", help="Run these beside planray.")] = None,
    approaches: Annotated[
        Names, Option("--approach", metavar="NAMES", help="Run just these, of planray, react and chain.")
    ] = None,
    assignments: Annotated[Names, Option("--option", metavar="NAME=VALUE", help="One of the suite's options.")] = None,
    only: Annotated[Names, Option("--only", metavar="IDS", help="Just these tasks: ids, patterns or groups.")] = None,
    limit: Annotated[int | None, Option("--limit", min=1, metavar="N", help="A sample, spread over groups.")] = None,
    seed: Annotated[int, Option("--seed", metavar="N", help="Which sample.")] = 0,
    parallel: Annotated[int, Option("--parallel", min=1, metavar="N", help="Trials at once.")] = 4,
    max_turns: Annotated[int, Option("--max-turns", min=1, metavar="N", help="An agent's limit on turns.")] = 20,
    folder: Annotated[Path | None, Option("--out", metavar="DIR", help="Keep results here, and resume them.")] = None,
    min_success: Annotated[
        float | None, Option("--min-success", min=0, max=1, metavar="RATE", help="Exit 1 below this, from 0 to 1.")
    ] = None,
    model: options.ModelName = None,
    user_model: Annotated[
        str | None, Option("--user-model", metavar="NAME", help="Plays the user in conversations; by default, --model.")
    ] = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> int:
    """Measure planning against ReAct and a chain, on a suite of tasks."""
    from planray.config import default_home, load_settings
    from planray.evaluation import summary
    from planray.evaluation.approaches import CHAIN
    from planray.evaluation.page import page
    from planray.evaluation.results import Results
    from planray.evaluation.runner import remaining, run_trials
    from planray.evaluation.suite import load_suite, read_suite, select
    from planray.evaluation.trial import Trial

    chosen = _approaches(_split(baselines), _split(approaches))
    settings = load_settings(config, model=model)
    with redirect_stdout(sys.stderr):
        suite = await load_suite(suite_file, assigned(assignments, read_suite(suite_file).options, "--option"))
        if suite.file.conversations and CHAIN in chosen:
            raise PlanrayError("invalid_argument", "a chain cannot hold a conversation; compare with --baseline react")
        if user_model and not suite.file.conversations:
            raise PlanrayError("invalid_argument", "--user-model is for a suite with `conversations: true`")
        tasks = select(suite.tasks, _split(only), limit, seed)
        results = Results(folder or default_home() / "evaluations" / str(time.time_ns()), suite)
        jobs = remaining(results, tasks, chosen, settings.models.planner, user_model)
        numbers = count(1)

        def keep(trial: Trial) -> None:
            results.keep(trial)
            say(one_line(f"[{next(numbers)}/{len(jobs)}] {trial.approach} {trial.task} {summary.outcome(trial)}"[:300]))

        if jobs:
            if not settings.models.planner:
                raise PlanrayError("no_model", "an evaluation needs a model; give --model PROVIDER:NAME")
            # Write the report once now, so that an unwritable folder fails before any model call is paid for.
            results.write("report.html", page(summary.report_on(suite, tasks, results.of(tasks))))
            say(f"{counted(len(jobs), 'trial')} to run. To resume, add --out {results.folder}")
            await run_trials(suite, jobs, settings, user_model, parallel, max_turns, keep)

    report = summary.report_on(suite, tasks, results.of(tasks))
    results.write("report.json", to_json(report, indent=1))
    results.write("report.html", page(report))
    if as_json:
        out_json(report)
    else:
        out(summary.heading(report), *filter(None, [report.note]), "", *table(summary.rows(report)))
    sys.stdout.flush()
    say(f"The report is {results.folder / 'report.html'}")
    return _exit_code(report, chosen, min_success)


def _split(given: Names) -> list[str]:
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()]


def _approaches(baselines: list[str], approaches: list[str]) -> list[str]:
    from planray.evaluation.approaches import APPROACHES, PLANRAY

    names = [name.lower() for name in (*(approaches or [PLANRAY]), *baselines)]
    for name in names:
        if name not in APPROACHES:
            raise PlanrayError("invalid_argument", f"there is no approach {name}; there are {', '.join(APPROACHES)}")
    return list(dict.fromkeys(names))


def _exit_code(report: "Report", chosen: Sequence[str], min_success: float | None) -> int:
    """`min_success` applies only to the first approach, so that a weak baseline does not fail a build."""
    if broken := sum(report.approaches[name].broken for name in chosen):
        say(f"{counted(broken, 'trial')} broke. The same command with --out runs only what is missing.")
        return FAILED
    success = report.approaches[chosen[0]].success or 0
    if min_success is not None and success < min_success:
        say(f"The success of {chosen[0]} is {success:.1%}, below --min-success {min_success:g}.")
        return FAILED
    return 0


COMMANDS: list[options.Command] = [eval]
