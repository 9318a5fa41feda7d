"""What `@cached` returns, for type checkers."""

# mypy: disable-error-code="overload-overlap"

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from ...metrics._functions import FunctionStats

P = ParamSpec("P")
Q = ParamSpec("Q")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Done_co = TypeVar("Done_co", covariant=True)
Fresh_co = TypeVar("Fresh_co", covariant=True)

Soon = Coroutine[Any, Any, T]


class CachedFunction(Protocol[P, T_co]):
    """An async function under `@cached`."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T_co]: ...

    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Delete the result of one call.

        Args:
            *args: That call's arguments.
            **kwargs: Its keyword arguments.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """

    async def refresh(self, *args: P.args, **kwargs: P.kwargs) -> T_co:
        """Run the function now, and store its result. If it raises, the old result stays.

        No load that began earlier, in any process, replaces the new result.

        Args:
            *args: That call's arguments.
            **kwargs: Its keyword arguments.

        Returns:
            The result.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed.
        """

    async def clear(self) -> None:
        """Delete all the function's results, in every namespace that it stores them in.

        That covers every version of its code, and the other closures of the same `def`.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed.
        """

    def stats(self) -> FunctionStats:
        """Tell how the function's calls have been answered.

        Returns:
            The counts, in this process.
        """

    @overload
    def __get__(
        self: "CachedFunction[Concatenate[Any, Q], T]", instance: None, owner: type | None = None, /
    ) -> "CachedAttribute[P, Q, Soon[T], Soon[None], Soon[T]]": ...
    @overload
    def __get__(
        self: "CachedFunction[Concatenate[Any, Q], T]", instance: object, owner: type | None = None, /
    ) -> "CachedAttribute[Concatenate[Any, Q], Q, Soon[T], Soon[None], Soon[T]]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...


class CachedPlainFunction(Protocol[P, T_co]):
    """A plain function under `@cached`."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """As `CachedFunction.invalidate`."""

    def refresh(self, *args: P.args, **kwargs: P.kwargs) -> T_co:
        """As `CachedFunction.refresh`."""

    def clear(self) -> None:
        """As `CachedFunction.clear`."""

    def stats(self) -> FunctionStats:
        """As `CachedFunction.stats`."""

    @overload
    def __get__(
        self: "CachedPlainFunction[Concatenate[Any, Q], T]", instance: None, owner: type | None = None, /
    ) -> "CachedAttribute[P, Q, T, None, T]": ...
    @overload
    def __get__(
        self: "CachedPlainFunction[Concatenate[Any, Q], T]", instance: object, owner: type | None = None, /
    ) -> "CachedAttribute[Concatenate[Any, Q], Q, T, None, T]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...


class CachedStream(Protocol[P, T_co]):
    """An async generator under `@cached`."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T_co, None]: ...

    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """As `CachedFunction.invalidate`."""

    async def refresh(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """As `CachedFunction.refresh`."""

    async def clear(self) -> None:
        """As `CachedFunction.clear`."""

    def stats(self) -> FunctionStats:
        """As `CachedFunction.stats`."""

    @overload
    def __get__(
        self: "CachedStream[Concatenate[Any, Q], T]", instance: None, owner: type | None = None, /
    ) -> "CachedAttribute[P, Q, AsyncGenerator[T, None], Soon[None], Soon[None]]": ...
    @overload
    def __get__(
        self: "CachedStream[Concatenate[Any, Q], T]", instance: object, owner: type | None = None, /
    ) -> "CachedAttribute[Concatenate[Any, Q], Q, AsyncGenerator[T, None], Soon[None], Soon[None]]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...


class CachedAttribute(Protocol[P, Q, T_co, Done_co, Fresh_co]):
    """Any of those in a class.

    Type checkers do not tell it whether it is a class method or a static one, so it takes its arguments with the first
    (`P`) or without (`Q`).
    """

    __name__: str

    @overload
    def __call__(self, *args: Q.args, **kwargs: Q.kwargs) -> T_co: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    @overload
    def invalidate(self, *args: Q.args, **kwargs: Q.kwargs) -> Done_co: ...
    @overload
    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> Done_co: ...

    @overload
    def refresh(self, *args: Q.args, **kwargs: Q.kwargs) -> Fresh_co: ...
    @overload
    def refresh(self, *args: P.args, **kwargs: P.kwargs) -> Fresh_co: ...

    def clear(self) -> Done_co: ...

    def stats(self) -> FunctionStats: ...


class Decorator(Protocol):
    """`@cached`, given its options."""

    @overload
    def __call__(self, function: Callable[P, AsyncIterator[T]], /) -> CachedStream[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> CachedFunction[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> CachedPlainFunction[P, T]: ...
