"""The type of `TOOL.step`: the function's own, less `ctx` and less `async`. Only type checkers import this.

Python's types can remove only a leading parameter. So a tool that has `ctx` anywhere else keeps its return type, and
its arguments are left to the plan's validation. tests/release/typed/program.py has a tool of each shape.
"""

from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from planray.specialists.tools.tool import Context

P = ParamSpec("P")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)


class _Takes(Protocol[P, R_co]):
    def _as_typed(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _ContextFirst(Protocol[P, R_co]):
    def _as_typed(self, ctx: Context, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _AnythingFirst(Protocol[R_co]):
    """mypy ignores the name `ctx`, and would take a first parameter of type `object` for the context."""

    def _as_typed(self, ctx: object, *args: Any, **kwargs: Any) -> R_co: ...


class _Anywhere(Protocol[R_co]):
    """This is enough for pyright. mypy needs a protocol for each number of parameters before `ctx`."""

    def _as_typed(self, *args: Any, ctx: Context, **kwargs: Any) -> R_co: ...


class _Last1(Protocol[R_co]):
    def _as_typed(self, a: Any, /, *, ctx: Context) -> R_co: ...


class _Last2(Protocol[R_co]):
    def _as_typed(self, a: Any, b: Any, /, *, ctx: Context) -> R_co: ...


class _Last3(Protocol[R_co]):
    def _as_typed(self, a: Any, b: Any, c: Any, /, *, ctx: Context) -> R_co: ...


class _Last4(Protocol[R_co]):
    def _as_typed(self, a: Any, b: Any, c: Any, d: Any, /, *, ctx: Context) -> R_co: ...


class _Last5(Protocol[R_co]):
    def _as_typed(self, a: Any, b: Any, c: Any, d: Any, e: Any, /, *, ctx: Context) -> R_co: ...


class _Last6(Protocol[R_co]):
    def _as_typed(self, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, /, *, ctx: Context) -> R_co: ...


class _Last7(Protocol[R_co]):
    def _as_typed(self, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, /, *, ctx: Context) -> R_co: ...


_ContextLater: TypeAlias = (
    _Anywhere[T] | _Last1[T] | _Last2[T] | _Last3[T] | _Last4[T] | _Last5[T] | _Last6[T] | _Last7[T]
)


class StepMethod:
    """An overloaded method would accept a wrong call by moving on to a looser overload. A descriptor settles on one
    signature before it sees the arguments.
    """

    @overload
    def __get__(self, maker: _AnythingFirst[Awaitable[T]], owner: Any, /) -> Callable[..., T]: ...
    @overload
    def __get__(self, maker: _AnythingFirst[T], owner: Any, /) -> Callable[..., T]: ...
    @overload
    def __get__(self, maker: _ContextFirst[P, Awaitable[T]], owner: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, maker: _ContextFirst[P, T], owner: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, maker: _ContextLater[Awaitable[T]], owner: Any, /) -> Callable[..., T]: ...
    @overload
    def __get__(self, maker: _ContextLater[T], owner: Any, /) -> Callable[..., T]: ...
    @overload
    def __get__(self, maker: _Takes[P, Awaitable[T]], owner: Any, /) -> Callable[P, T]: ...
    @overload
    def __get__(self, maker: _Takes[P, T], owner: Any, /) -> Callable[P, T]: ...
    def __get__(self, maker: Any, owner: Any, /) -> Any:
        raise NotImplementedError("only type checkers see this descriptor")
