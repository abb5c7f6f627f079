"""Model names: `PROVIDER:NAME`, perhaps behind `record:FOLDER:` or `replay:FOLDER:`."""

from dataclasses import dataclass
from pathlib import Path

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import ModelSettings, Settings

SOCKET = "unix:"
"""Starts the `base_url` of a model that the program gave as an object. See `given.py`."""


@dataclass(frozen=True)
class ModelName:
    """A parsed model name, with its settings and the folder in which its replies are recorded, if any."""

    provider: str
    name: str
    options: ModelSettings
    recordings: Path | None = None
    replay: bool = False

    @classmethod
    def read(cls, text: str, settings: Settings) -> "ModelName":
        model, folder = text, None
        mode, _, rest = text.partition(":")
        if mode in ("record", "replay"):
            folder, _, model = rest.partition(":")
            if not folder or ":" not in model:
                raise PlanrayError("unknown_model", f"{text!r} is incomplete; write {mode}:FOLDER:PROVIDER:NAME")
        provider, colon, name = model.partition(":")
        if not (provider and colon and (name or provider == "local")):
            raise PlanrayError(
                "unknown_model",
                f"{text!r} is not a model name; write PROVIDER:NAME (openai, anthropic, local and others)",
            )
        options = settings.of_model(text)
        return cls(provider, name, options, Path(folder).expanduser() if folder else None, mode == "replay")

    @property
    def local(self) -> bool:
        return self.provider == "local"

    @property
    def socket(self) -> Path | None:
        address = self.options.base_url or ""
        return Path(address.removeprefix(SOCKET)) if address.startswith(SOCKET) else None

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"
