"""A handle on one thread. Like a `Run`, it reads the same over a home, a runtime or a server."""

from typing import Protocol

from planray.contracts.threads import Message


class ThreadBackend(Protocol):
    async def messages(self, last: int | None) -> list[Message]: ...
    async def delete(self) -> None: ...


class Thread:
    """One conversation. `chat` adds to it."""

    def __init__(self, backend: ThreadBackend, name: str) -> None:
        self._backend = backend
        self.name = name

    def __repr__(self) -> str:
        return f"Thread({self.name!r})"

    async def messages(self, last: int | None = None) -> list[Message]:
        """The user's messages, or only the `last` so many, oldest first, each followed by its answer if it has one."""
        return await self._backend.messages(last)

    async def delete(self) -> None:
        """Delete it, with its runs. Raises `thread_busy` if one is unfinished, or has a write in doubt."""
        await self._backend.delete()
