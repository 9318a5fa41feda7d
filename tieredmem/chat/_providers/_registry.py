"""The formats, by the names that programs give and that records hold."""

from typing import Literal

from ._anthropic import Anthropic
from ._dialects import DeepSeek, Mistral
from ._gemini import Gemini
from ._openai import OpenAI
from ._provider import Provider
from ._responses import Responses

Format = Literal["openai", "openai-responses", "anthropic", "gemini", "mistral", "deepseek"]

PROVIDERS: dict[str, Provider] = {each.name: each for each in (OpenAI(), Responses(), Anthropic(), Gemini())}
PROVIDERS |= {"mistral": Mistral(), "deepseek": DeepSeek()}
