"""`local:` models: a GGUF file or a Hugging Face name, served on loopback by one process for the whole runtime."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.core import Settings
from planray.specialists.extras import require_extra
from planray.specialists.models.model_name import ModelName
from planray.specialists.models.script import script

DEFAULT_MODEL = "Qwen/Qwen3-4B-GGUF"
LONGEST_CONTEXT = 16_384
"""Tokens. Memory for the whole context is taken at the start."""


def check_local(model: ModelName) -> None:
    if model.options.base_url:
        return
    require_extra("local", str(model))
    path = Path(model.name).expanduser()
    # OWNER/REPOSITORY/FILE.gguf is a name on Hugging Face.
    on_hub = len(path.parts) > 2 and not model.name.startswith(("/", ".", "~")) and not Path(path.parts[0]).exists()
    if (path.suffix == ".gguf" or path.is_absolute()) and not on_hub and not path.exists():
        raise PlanrayError("unknown_model", f"there is no model file at {path}")


@contextlib.asynccontextmanager
async def serve_local_models(settings: Settings) -> AsyncIterator[Settings]:
    """Settings in which each `local:` model has the address of a running server."""
    named = [*dict(settings.models).values(), *(specialist.model for specialist in settings.specialists.values())]
    options = dict(settings.model)
    addresses: dict[str, str] = {}
    async with contextlib.AsyncExitStack() as servers:
        for text in dict.fromkeys(text for text in named if text and "local:" in text):
            model = ModelName.read(text, settings)
            if not model.local or model.replay or model.options.base_url or script.get():
                continue
            check_local(model)
            source = model.name or DEFAULT_MODEL
            if source not in addresses:
                addresses[source] = await servers.enter_async_context(_server(source))
            served = {"base_url": addresses[source], "context": model.options.context or LONGEST_CONTEXT}
            options[text] = model.options.model_copy(update=served)
        yield settings.model_copy(update={"model": options}) if addresses else settings


@contextlib.asynccontextmanager
async def _server(source: str) -> AsyncIterator[str]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "planray.specialists.models.local.llama_server", source),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # A download can take minutes, so a person sees its progress.
        stderr=None if os.isatty(2) else asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        assert process.stdout
        line = (await process.stdout.readline()).decode(errors="replace").strip()
        if not line.startswith("http://"):
            cause = line or f"its server ended with status {await process.wait()}"
            raise PlanrayError("model_unavailable", f"cannot serve local:{source}: {cause}")
        yield line
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
