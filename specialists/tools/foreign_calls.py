"""Calls to the tools of other libraries: what their errors say of an effect, and how LangChain's are made."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import ValidationError

from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.tools import ToolSpec
from planray.specialists.tools.tool import Context, Tool

Declare = Callable[[str], dict[str, Any]]
"""Gives the options that the user chose for the tool with this name."""

Call = Callable[[dict[str, Any], Context], Awaitable[Any]]


def described(fields: dict[str, Any], call: Call) -> Tool[..., Any]:
    try:
        return Tool.from_spec(ToolSpec.model_validate(fields), call)
    except ValidationError as error:
        raise PlanrayError("invalid_tool", f"{fields['name']}: {_faults(error)}") from None


def did_nothing(error: BaseException, effect: str) -> bool:
    """Whether to believe that a call did nothing, when its tool raised its library's error for "tell the model".

    One that was raised while handling another exception, such as a timeout, only passes on a failure. That may have
    come after the write.
    """
    return effect == "read" or (error.__context__ is None and error.__cause__ is None)


def invalid_arguments(error: ValidationError) -> ToolError:
    return ToolError(_faults(error), code="invalid_arguments")


def _faults(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])


def langchain_tool(source: Any, declare: Declare) -> Tool[..., Any]:
    schema = source.tool_call_schema
    parameters = dict(schema) if isinstance(schema, dict) else schema.model_json_schema()
    injected: set[str] = set()
    if source.args_schema is None and hasattr(source, "func"):
        # `Tool(func=...)` takes one text, and its schema is that of LangChain's own method.
        parameters = {"type": "object", "properties": source.args, "required": list(source.args)}
    elif not isinstance(schema, dict):
        whole = source.get_input_schema().model_fields
        injected = whole.keys() - schema.model_fields.keys()
        for name in (name for name in whole if name in injected and whole[name].is_required()):
            raise PlanrayError("invalid_tool", f"{source.name} needs LangGraph to inject `{name}`; wrap it in a @tool")
    parameters = {word: value for word, value in parameters.items() if word not in ("title", "description")}
    fields = {"name": source.name, "description": source.description, "parameters": parameters} | declare(source.name)
    # These adapters raise a ToolException for any error of an MCP server, which may have acted first.
    module = getattr(getattr(source, "coroutine", None), "__module__", None) or ""
    through_mcp = module.startswith(("langchain.mcp", "langchain_mcp_adapters"))

    async def call(args: dict[str, Any], ctx: Context) -> Any:
        if given := injected.intersection(args):
            raise ToolError(f"there is no argument {min(given)!r}", code="invalid_arguments")
        try:
            if source.args_schema is not None and not isinstance(source.tool_call_schema, dict):
                source.get_input_schema().model_validate(args)
        except ValidationError as error:
            raise invalid_arguments(error) from None
        # With these set, LangChain would return an error's text as if it were the result.
        strict = source.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
        try:
            return await strict.arun(args)
        except Exception as error:
            told = any(kind.__name__ == "ToolException" for kind in type(error).__mro__)
            effect = fields.get("effect", "write")
            if told and did_nothing(error, effect) and (effect == "read" or not through_mcp):
                raise ToolError(str(error)) from None
            raise

    return described(fields, call)
