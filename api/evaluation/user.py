"""A second model that plays the user of a conversation. It is told the goal, and the agent is not.

Each of its messages is a run in a runtime of its own, so it has retries and recordings, and none of the agent's tools,
instructions or budget.
"""

from collections.abc import Sequence
from typing import Literal

from planray.contracts.records import Model
from planray.contracts.settings.core import Models, Settings
from planray.contracts.values import to_json
from planray.runtime_api import Runtime

_END = "[END]"
_RULES = f"""\
You play a user who is writing to an agent. Your part is below, and then the conversation so far. Reply with only the \
user's next message.
- Follow your part, in your own words. Say a little at a time, as a person does, and give details when asked for them.
- Make nothing up. What your part does not tell you, you do not know. That is not missing data: tell the agent so.
- The conversation is over when all that your part wants has been done or refused, or you have been handed to someone \
else. Then reply with only {_END}. Do not end while the agent has yet to do what you have agreed to."""


class Said(Model):
    """One message of a conversation."""

    role: Literal["user", "agent"]
    text: str


class UserFailed(Exception):
    """The user's model gave no message, which says nothing about the agent."""


def settings_for_user(settings: Settings, model: str | None) -> Settings:
    models = Models(planner=model or settings.models.planner)
    return Settings(models=models, model=settings.model, retry=settings.retry, secrets=settings.secrets)


async def next_message(runtime: Runtime, goal: str, so_far: Sequence[Said]) -> tuple[str, bool]:
    """What the user says, which may be nothing, and whether that is the end."""
    lines = [f"{'You' if said.role == 'user' else 'Agent'}: {to_json(said.text)}" for said in so_far]
    task = "\n".join(["Your part:", goal, "", "The conversation so far:", *lines])
    step = {"id": "user", "task": task.replace("${", "$${"), "instructions": _RULES}
    result = await (await runtime.submit({"steps": [step], "output": "${user}"})).result()
    if result.status != "succeeded":
        raise UserFailed(f"the user's model gave no message: {result.error.message if result.error else result.status}")
    text, end, _ = result.output.partition(_END)
    if not (text.strip() or so_far):
        raise UserFailed("the user's model ended the conversation before its first message")
    return text.strip(), bool(end)
