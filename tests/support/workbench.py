"""Calls built-in and MCP tools as an executor does, without a run around them."""

import asyncio
import uuid
from contextlib import contextmanager

import pytest

from planray.contracts.errors import ToolError
from planray.contracts.settings.core import Settings
from planray.specialists import builtin
from planray.specialists.mcp import tools as mcp
from planray.specialists.tools.resources import Resources
from planray.specialists.tools.tool import Context


class Workbench:
    def __init__(self, **config):
        self.settings = Settings.model_validate(config)

    async def __aenter__(self):
        tools = builtin.configured(self.settings) + await mcp.discover(self.settings)
        self.tools = {tool.name: tool for tool in tools + [tool.undo for tool in tools if tool.undo]}
        self.resources = Resources(asyncio.get_running_loop())
        return self

    async def __aexit__(self, *_):
        await self.resources.close()

    async def __call__(self, name, /, key=None, run="r1", **args):
        tool = self.tools[name]
        self.ctx = ctx = Context(key=key or uuid.uuid4().hex, run=run, resources=self.resources)
        if tool.function.is_async:
            return await tool.invoke(tool.convert(args).kwargs, ctx)
        return await asyncio.to_thread(tool.invoke, tool.convert(args).kwargs, ctx)

    def effects(self):
        return {name: tool.spec.effect for name, tool in self.tools.items()}


@contextmanager
def refused(code, match=None, kind=ToolError):
    with pytest.raises(kind, match=match) as raised:
        yield raised
    assert raised.value.code == code
