"""What `@cached` returns, for type checkers."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from ...metrics._functions import FunctionStats

P = ParamSpec("P")
Q = ParamSpec("Q")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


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

    def stats(self) -> FunctionStats:
        """Tell how the function's calls have been answered.

        Returns:
            The counts, in this process.
        """

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...

    @overload
    def __get__(
        self: "CachedFunction[Concatenate[Any, Q], T]", instance: object, owner: type | None = None, /
    ) -> "CachedFunction[Q, T]": ...


class CachedPlainFunction(Protocol[P, T_co]):
    """A plain function under `@cached`."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Delete the result for these arguments."""

    def stats(self) -> FunctionStats:
        """How its calls have been answered."""

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...

    @overload
    def __get__(
        self: "CachedPlainFunction[Concatenate[Any, Q], T]", instance: object, owner: type | None = None, /
    ) -> "CachedPlainFunction[Q, T]": ...


class Decorator(Protocol):
    """`@cached`, given its options."""

    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> CachedFunction[P, T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, T], /) -> CachedPlainFunction[P, T]: ...
