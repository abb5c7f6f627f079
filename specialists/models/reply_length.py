"""How many tokens a reply may have. Thinking counts among them."""

import re
from functools import cache

from planray.specialists.models.model_name import ModelName
from planray.specialists.models.prices import published_context

USUAL = 8192
WITH_THINKING = 32_000
LEAST = 256
"""A limit that a server refuses is lowered no further than this."""

_NAMES_THE_LIMIT = re.compile(r"max(imum)?[ _]?(completion|output|new)?[ _]?tokens", re.IGNORECASE)


def longest_reply(model: ModelName, *, after_cut: bool = False) -> int:
    """`max_tokens` or, without it, a limit that fits the model. That is doubled `after_cut`, for a second try."""
    options = model.options
    if options.max_tokens:
        return options.max_tokens
    published = published_context(model)
    thinks = options.settings.get("thinking")
    if thinks is None and published and not model.replay:
        thinks = _can_think(str(model))
    longest = WITH_THINKING if thinks else USUAL
    if context := options.context or published:
        longest = min(longest, max(context // 4, 1))
    return 2 * longest if after_cut else longest


@cache
def _can_think(model: str) -> bool:
    from pydantic_ai.models import infer_model_profile

    return bool(infer_model_profile(model).get("supports_thinking"))


def shortest_reply(model: ModelName, sent: int) -> int:
    """The least room for a reply that makes it worth sending a prompt of `sent` tokens."""
    # Anthropic refuses to think in 1,024 tokens or fewer, and OpenAI to answer in fewer than 16.
    return 2048 if model.options.settings.get("thinking") else min(max(sent // 8, 16), LEAST)


def is_about_the_limit(refusal: str, limit: int) -> bool:
    """Whether a provider's refusal says that the limit on the reply, and not the prompt alone, is too much."""
    return bool(re.search(rf"\b{limit}\b", refusal) or _NAMES_THE_LIMIT.search(refusal))
