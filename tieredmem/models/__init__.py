"""Ready `llm` and `embedder` functions. Each imports its extra only when it is made."""

from ._anthropic import AnthropicLLM
from ._onnx import OnnxEmbedder
from ._openai import OpenAIEmbedder, OpenAILLM

__all__ = ["AnthropicLLM", "OnnxEmbedder", "OpenAIEmbedder", "OpenAILLM"]
