"""Builds the Pydantic AI client for a model, and refuses settings that it would ignore. No request is made.

Importing this module takes seconds, and so does a first client, so do both on a thread.
"""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial, reduce
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import exceptions
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class
from pydantic_ai.settings import ModelSettings

from planray.contracts.errors import PlanrayError
from planray.specialists.extras import require_extra
from planray.specialists.models.model_name import ModelName

_LAZY_PARTS = ("chat.completions", "responses", "beta.messages")
"""The parts of the OpenAI and Anthropic clients that are imported when they are first used."""


def connect(model: ModelName) -> Model:
    """Raises `unknown_model`, `missing_key`, `missing_extra` or `invalid_config`."""
    require_extra(model.provider.partition("-")[0] if not model.local else "", str(model))
    try:
        if model.local:
            client = _local(model)
        elif model.options.base_url or model.options.api_key_env or model.provider == "bedrock":
            client = infer_model(str(model), partial(_provider, model))
        else:
            client = infer_model(str(model), infer_provider)
    except ImportError as error:
        raise PlanrayError("missing_extra", f"{model}: {error}") from None
    except (exceptions.UserError, ValueError) as error:
        raise _explained(model, str(error).split(" or pass it via")[0]) from None
    check_settings(model, client)
    warm(client)
    return client


def warm(client: Model) -> None:
    """Do the slow work that the first request would otherwise do on the event loop."""
    for part in _LAZY_PARTS:
        with contextlib.suppress(AttributeError):
            reduce(getattr, ["client", *part.split(".")], client)
    _ = client.profile


def _explained(model: ModelName, cause: str) -> PlanrayError:
    if "BASE_URL" in cause:
        return PlanrayError("invalid_config", f'{model} has no address: give base_url under [model."{model}"]')
    if "region_name" in cause:
        return PlanrayError("invalid_config", f"{model} has no region: set the `AWS_DEFAULT_REGION` variable")
    if "environment variable" in cause:
        return PlanrayError("missing_key", f"{model} cannot be used: {cause[0].lower()}{cause[1:]}")
    return PlanrayError("unknown_model", cause)


def _provider(model: ModelName, name: str) -> Provider[Any]:
    build: Callable[..., Provider[Any]] = infer_provider_class(name)
    options, given = model.options, {}
    if options.base_url:
        given["base_url"] = options.base_url
    if options.api_key_env:
        given["api_key"] = os.environ.get(options.api_key_env, "").strip()
        if not given["api_key"]:
            raise PlanrayError("missing_key", f"{model} cannot be used: set the `{options.api_key_env}` variable")
    for refused in given.keys() - inspect.signature(build).parameters.keys():
        raise PlanrayError("invalid_config", f"{model} cannot have its own {refused}: its provider takes none")
    return _bedrock(model, build, given) if name == "bedrock" else build(**given)


def _bedrock(model: ModelName, build: Callable[..., Provider[Any]], given: dict[str, str]) -> Provider[Any]:
    """boto takes neither a timeout nor a limit on retries with a request, so both are set on its client."""
    import boto3

    provider = build(**given, aws_read_timeout=model.options.timeout)
    has_key = "api_key" in given or "AWS_BEARER_TOKEN_BEDROCK" in os.environ
    if not has_key and boto3.Session().get_credentials() is None:
        cure = "set the `AWS_BEARER_TOKEN_BEDROCK` variable, or give boto your AWS credentials"
        raise PlanrayError("missing_key", f"{model} cannot be used: {cure}")
    provider.client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
    return provider


def _local(model: ModelName) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    if not model.options.base_url:
        raise PlanrayError("model_unreachable", f"{model} is not being served")
    return OpenAIChatModel(
        "local",
        provider=OpenAIProvider(base_url=model.options.base_url, api_key="none"),
        profile={"json_schema_transformer": None, "supports_json_schema_output": True},
    )


def check_settings(model: ModelName, client: Model) -> None:
    """Pydantic AI passes over a setting that it does not know, so a misspelt one would silently do nothing."""
    if not model.options.settings:
        return
    common = get_type_hints(ModelSettings)
    modules = [sys.modules[kind.__module__] for kind in type(client).__mro__]
    tables = [kind for module in modules for name, kind in vars(module).items() if name.endswith("ModelSettings")]
    known = {*common, *(key for table in tables for key in getattr(table, "__annotations__", ()))}
    for key, value in model.options.settings.items():
        place = f'[model."{model}"] settings.{key}'
        if key not in known:
            meant = get_close_matches(key, known, n=1)
            cure = f"did you mean {meant[0]}?" if meant else "see Pydantic AI's ModelSettings"
            raise PlanrayError("invalid_config", f"{place}: this model has no such setting ({cure})")
        if key in common:
            try:
                TypeAdapter(common[key]).validate_python(value, strict=True)
            except ValidationError as error:
                expected = dict.fromkeys(each["msg"].removeprefix("Input should be ") for each in error.errors())
                raise PlanrayError("invalid_config", f"{place}: expected {', or '.join(expected)}") from None
