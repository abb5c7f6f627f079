"""Replies kept in a folder, one file for each request, so that any number of processes can share it."""

import hashlib
import json
import uuid
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from planray.contracts.errors import ToolError
from planray.contracts.values import to_json
from planray.specialists.models.messages import ModelReply, Prompt


class Recording:
    """The file that holds, or will hold, the recorded reply to one request."""

    def __init__(self, folder: Path, model: str, prompt: Prompt) -> None:
        self._request = {"model": model, **prompt.data()}
        self.path = folder / f"{hashlib.sha256(to_json(self._request).encode()).hexdigest()[:32]}.json"

    def read(self) -> ModelReply | None:
        try:
            return TypeAdapter(ModelReply).validate_python(json.loads(self.path.read_bytes())["reply"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            problem = f"the recording {self.path} cannot be read; delete it and record again"
            raise ToolError(problem, code="bad_recording") from error

    def write(self, reply: ModelReply) -> None:
        draft = self.path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(to_json({"request": self._request, "reply": asdict(reply)}, indent=1), encoding="utf-8")
            draft.replace(self.path)
        except OSError as error:
            raise ToolError(f"cannot record in {self.path.parent}: {error.strerror}", code="bad_recording") from error
