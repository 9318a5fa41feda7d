from abc import ABC, abstractmethod
from typing import Annotated

import httpx
import pytest
from fastapi import Depends, FastAPI, Request
from pydantic import BaseModel

from tieredmem import EncodeError


class Session:
    def __init__(self, price):
        self.price, self.is_open = price, True


class Repository(ABC):
    @abstractmethod
    def find(self): ...


class User(BaseModel):
    name: str


async def test_an_endpoint_whose_dependency_is_closed_after_each_request_is_refreshed(mem, clock):
    app, prices, used = FastAPI(), [1], []

    async def session():
        yield (opened := Session(prices[-1]))
        opened.is_open = False

    def user(name: str):
        return User(name=name)

    @app.get("/price")
    @mem.cached(ttl=10, stale_ttl=600, ignore=["db", "used"])
    async def price(db: Annotated[Session, Depends(session)], who: Annotated[User, Depends(user)]) -> str:
        used.append(db.is_open)
        if db.price is None:
            raise ConnectionError
        return f"{who.name} pays {db.price}"

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:

        async def ask(name):
            return (await client.get("/price", params={"name": name})).json()

        assert [await ask(name) for name in "aba"] == ["a pays 1", "b pays 1", "a pays 1"]
        for upstream, answer in [(2, "a pays 2"), (None, "a pays 2"), (3, "a pays 3")]:
            prices.append(upstream)
            clock.advance(11)
            assert await ask("a") == answer
    assert used == [True] * 5


@pytest.mark.sqlite_only
def test_an_endpoint_that_could_only_answer_500_is_refused_at_import(mem):
    async def endpoint(request: Request, store: Annotated[Repository, Depends()], db: Session = Depends()): ...  # noqa: B008

    with pytest.raises(EncodeError, match=r"ignore=\['db', 'request', 'store'\]"):
        mem.cached(endpoint)
