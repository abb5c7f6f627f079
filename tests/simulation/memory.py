"""Looks for what a living process still holds of runs that have ended, by following its references."""

import asyncio
import gc
from types import BuiltinFunctionType, CoroutineType, FrameType, FunctionType, MethodType, ModuleType

from planray.contracts.events import Event
from planray.contracts.protocol import Attempt, Finished
from planray.contracts.results import Result
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.runtime.engine.timers import Timers
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState
from planray.specialists.planning.observations import ObservationBuffer
from planray.specialists.tools.tool import Tool

OF_A_RUN = {RunState, Node, Event, Attempt, Finished, Result}
BOUNDED = (ObservationBuffer, Timers)
"""These keep the names of a limited number of ended runs, by design."""
NOT_FOLLOWED = {type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, CoroutineType, FrameType, float, int}
NOT_FOLLOWED |= {asyncio.AbstractEventLoop, Settings, ToolSpec, Tool}
"""Code, what every run shares, and the locals of a task, which hold only its latest turn."""


def find_remnant(root, runs):
    """The way from `root` to an object of a run, or to the id of one of `runs`, in words. None if there is none."""
    seen, stack = {id(root)}, [(root, ())]
    while stack:
        holder, way = stack.pop()
        way = (*way, type(holder).__name__)
        for held in [*holder, *holder.values()] if type(holder) is dict else gc.get_referents(holder):
            if type(held) is str:
                if held in runs and not any(kind.__name__ in way for kind in BOUNDED):
                    return " > ".join([*way, held])
            elif id(held) not in seen:
                seen.add(id(held))
                kinds = type(held).__mro__
                if not OF_A_RUN.isdisjoint(kinds):
                    return " > ".join([*way, type(held).__name__])
                if NOT_FOLLOWED.isdisjoint(kinds) and not type(held).__module__.startswith("simulation"):
                    stack.append((held, way))
    return None
