"""What tokens cost: the operator's prices, or else the published ones that Pydantic AI uses."""

from functools import cache
from typing import TYPE_CHECKING

from planray.specialists.models.model_name import ModelName

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


def price(model: ModelName, sent: int, received: int, cache_read: int = 0, cache_write: int = 0) -> float | None:
    """US dollars for one request, or None if the model has no known price. `sent` includes the cached tokens."""
    given_in, given_out = model.options.input_price, model.options.output_price
    cached = given_in if model.options.cached_price is None else model.options.cached_price
    own_in = ((sent - cache_read) * (given_in or 0) + cache_read * (cached or 0)) / 1e6
    if model.local or (given_in is not None and given_out is not None):
        return own_in + received * (given_out or 0) / 1e6

    if _listing(_provider(model), model.name) is None:
        return None

    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=sent, output_tokens=received, cache_read_tokens=cache_read, cache_write_tokens=cache_write
    )
    try:
        published = genai_prices.calc_price(usage, model.name, provider_id=_provider(model))
    except LookupError:
        return None
    cost_in = float(published.input_price) if given_in is None else own_in
    cost_out = float(published.output_price) if given_out is None else received * given_out / 1e6
    return cost_in + cost_out + float(published.total_price - published.input_price - published.output_price)


def highest_price(model: ModelName, sent: int, received: int) -> float:
    """The most that a request can cost: a provider may write the prompt to its cache, and charge more for that."""
    return max(price(model, sent, received) or 0, price(model, sent, received, cache_write=sent) or 0)


def published_context(model: ModelName) -> int | None:
    """The model's context in tokens, which is published beside its prices."""
    listing = _listing(_provider(model), model.name)
    return listing.context_window if listing else None


@cache
def _listing(provider: str, name: str) -> "ModelInfo | None":
    """The library remembers the models that it finds, but goes through them all each time for one that it lacks."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, provider, None)[1]
    except LookupError:
        return None


def _provider(model: ModelName) -> str:
    return model.provider.removeprefix("gateway/").removesuffix("-chat").removesuffix("-responses")
