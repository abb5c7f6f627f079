"""Lets the actors call a Pydantic AI `Model` that the program has built.

Such an object holds connections and keys, and cannot be sent to another process. So it stays where it is, and the
actors send it their requests over a Unix socket that only their user can open. Each connection carries one request.
"""

import asyncio
import contextlib
import importlib
import pickle
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planray.contracts.errors import PlanrayError, ToolError, TransientError
from planray.contracts.settings.core import Settings
from planray.runtime import clock
from planray.specialists.models.messages import Delivery, ModelReply, Prompt
from planray.specialists.models.model_name import SOCKET, ModelName
from planray.specialists.threads import in_thread

if TYPE_CHECKING:
    from pydantic_ai.models import Model


def with_given_model(settings: Settings, client: "Model") -> Settings:
    """`settings` with `client` as the planner's model, under the name `SYSTEM:NAME`."""
    from pydantic_ai.models import Model

    if not isinstance(client, Model):
        kind = type(client).__name__
        raise PlanrayError("invalid_argument", f'model is "PROVIDER:NAME" or a Pydantic AI Model, not a {kind}')
    name = f"{client.system}:{client.model_name}"
    options, own = settings.of_model(name), dict(client.settings or {})
    address = Path(tempfile.gettempdir(), f"planray-{clock.token(8)}", "model")
    changes = {"base_url": f"{SOCKET}{address}", "max_tokens": options.max_tokens or own.get("max_tokens")}
    return settings.model_copy(
        update={
            "models": settings.models.model_copy(update={"planner": name}),
            "model": settings.model | {name: options.model_copy(update=changes)},
        }
    )


@contextlib.asynccontextmanager
async def serve_given_model(settings: Settings, client: "Model") -> AsyncIterator[None]:
    """Answer the actors' requests, at the address that `with_given_model` chose."""
    await in_thread(lambda: importlib.import_module("planray.specialists.models.provider"))
    from planray.specialists.models.clients import check_settings, warm
    from planray.specialists.models.provider import request

    model = ModelName.read(settings.models.planner or "", settings)
    check_settings(model, client)
    await in_thread(lambda: warm(client))

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            prompt, max_tokens, streamed = await _read(reader)
            delivery = Delivery(on_send=lambda: _write(writer, None))
            on_text = (lambda text: _write(writer, text)) if streamed else None
            asking = asyncio.create_task(request(model, client, prompt, max_tokens, on_text, delivery))
            # The caller says nothing more, so the end of its stream means that it has given up.
            listening = asyncio.create_task(reader.read())
            try:
                await asyncio.wait([asking, listening], return_when=asyncio.FIRST_COMPLETED)
                if asking.done():
                    _write(writer, (_outcome(asking), delivery.billable))
            finally:
                asking.cancel()
                listening.cancel()

    assert model.socket
    model.socket.parent.mkdir(mode=0o700)
    try:
        with contextlib.closing(await asyncio.start_unix_server(answer, model.socket, backlog=1024)):
            yield
    finally:
        shutil.rmtree(model.socket.parent, ignore_errors=True)


def _outcome(asking: asyncio.Task[ModelReply]) -> ModelReply | BaseException:
    error = asking.exception()
    if error is None or isinstance(error, ToolError | TransientError):
        return error or asking.result()
    # The program's own exception may be of a class that the caller cannot import.
    return RuntimeError(f"the model raised {type(error).__name__}: {error}")


async def ask_given(
    model: ModelName, prompt: Prompt, max_tokens: int, on_text: Callable[[str], None] | None, delivery: Delivery
) -> ModelReply:
    """As `provider.ask`."""
    try:
        reader, writer = await asyncio.open_unix_connection(model.socket)
    except FileNotFoundError:
        problem = f"{model} was given as an object, so only actors on its machine can call it; give it by name"
        raise ToolError(problem, code="model_unreachable") from None
    with contextlib.closing(writer):
        _write(writer, (prompt, max_tokens, on_text is not None))
        while not isinstance(heard := await _read(reader), tuple):
            if heard is None:
                delivery.leave()
            elif on_text:
                on_text(heard)
    outcome, delivery.billable = heard
    if isinstance(outcome, ModelReply):
        return outcome
    raise outcome


def _write(writer: asyncio.StreamWriter, value: Any) -> None:
    data = pickle.dumps(value)
    writer.write(len(data).to_bytes(8) + data)


async def _read(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))
