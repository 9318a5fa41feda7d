import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from tests.models.endpoint import Endpoint


@pytest.fixture
def endpoint():
    return Endpoint()


@pytest.fixture
async def openai(endpoint):
    with endpoint.client(AsyncOpenAI) as client:
        async with client:
            yield client


@pytest.fixture
async def anthropic(endpoint):
    with endpoint.client(AsyncAnthropic) as client:
        async with client:
            yield client
