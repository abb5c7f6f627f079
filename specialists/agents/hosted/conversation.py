"""What came before a task, as the `message_history` of an agent that has its own loop."""

from pydantic_ai import (
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    UserContent,
    UserPromptPart,
)

from planray.contracts.values import jsonable
from planray.specialists.agents.summary import recap_messages
from planray.specialists.agents.transcript import Transcript
from planray.specialists.models.messages import ChatMessage


def prompt_of(said: ChatMessage) -> str | list[UserContent]:
    files = [BinaryContent(file.data, media_type=file.media_type) for file in said.files]
    return [said.text, *files] if files else said.text


def conversation(transcript: Transcript) -> list[ModelMessage]:
    """A message that such an agent answered is in Pydantic AI's own form. Any other is put into words."""
    request = transcript.request
    messages = ModelMessagesTypeAdapter.validate_python(jsonable(request.messages))
    messages += _in_words(recap_messages(request.recap))
    for exchange in request.history[: request.earlier]:
        if exchange.reply.messages:
            messages += ModelMessagesTypeAdapter.validate_python(jsonable(exchange.reply.messages))
        else:
            messages += _in_words(transcript.exchange(exchange))
    return messages


def _in_words(said: list[ChatMessage]) -> list[ModelMessage]:
    """The calls were to another agent's tools, and their results must not pass for the user's words."""
    messages: list[ModelMessage] = []
    for each in said:
        if each.role == "user":
            messages.append(ModelRequest([UserPromptPart(prompt_of(each))]))
        elif each.role == "tool":
            (call,) = each.calls
            messages.append(ModelResponse([TextPart(f"(I called {call.name}({call.arguments}): {each.text})")]))
        elif each.text:
            messages.append(ModelResponse([TextPart(each.text)]))
    return messages
