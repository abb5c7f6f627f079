"""The output folder. Each trial is one file, written whole, so evaluations resume and can share a folder."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from planray.contracts.errors import PlanrayError
from planray.contracts.values import to_json
from planray.evaluation.approaches import APPROACHES
from planray.evaluation.suite import Suite, Task
from planray.evaluation.trial import Trial


class Results:
    """Reads and writes the trials and reports in an evaluation's output folder."""

    def __init__(self, folder: Path, suite: Suite) -> None:
        self.folder = folder
        self._suite = suite

    def find(self, task: Task, approach: str) -> Trial | None:
        path = self.folder / approach / f"{task.id}.json"
        try:
            trial = Trial.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise PlanrayError("unreadable_file", f"cannot read {path}: {error.strerror}") from None
        except ValidationError:
            raise PlanrayError(
                "invalid_results", f"{path} is not a trial's result; delete it to run it again"
            ) from None
        if trial.stamp != self._suite.stamp(task):
            raise PlanrayError("invalid_results", f"{path} is for another task; delete it, or choose another --out")
        return trial

    def of(self, tasks: Sequence[Task]) -> list[Trial]:
        """The trials of these tasks, by every approach that has any."""
        return [trial for approach in APPROACHES for task in tasks if (trial := self.find(task, approach))]

    def keep(self, trial: Trial) -> None:
        self.write(f"{trial.approach}/{trial.task}.json", to_json(trial, indent=1))

    def write(self, name: str, text: str) -> None:
        path = self.folder / name
        draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text, encoding="utf-8", errors="replace")
            draft.replace(path)
        except OSError as error:
            raise PlanrayError("unwritable_file", f"cannot write {path}: {error.strerror}") from None
