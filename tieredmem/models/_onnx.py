"""A sentence embedder that runs in this process."""

import asyncio
import os
import threading
from pathlib import Path
from typing import Any, Literal

from .._extras import needs_extra

_BATCH = 32


class OnnxEmbedder:
    """An `embedder` over a model on the Hugging Face Hub or in a folder. It loads on first use, and runs on a thread.

    The model needs `tokenizer.json` and the ONNX `file`, whose first output has a vector for each token.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "Xenova/all-MiniLM-L6-v2",
        *,
        file: str = "onnx/model_quantized.onnx",
        pooling: Literal["mean", "cls"] = "mean",
        max_tokens: int = 256,
    ) -> None:
        with needs_extra("onnx"):
            import huggingface_hub  # noqa: F401
            import onnxruntime  # noqa: F401
            import tokenizers  # noqa: F401
        if pooling not in ("mean", "cls"):
            raise ValueError("pooling must be 'mean' or 'cls'")
        self._folder = Path(model) if isinstance(model, os.PathLike) or os.path.isdir(model) else None
        for needed in () if self._folder is None else (self._folder / file, self._folder / "tokenizer.json"):
            if not needed.is_file():
                raise FileNotFoundError(f"the model's folder lacks {needed}")
        self._model, self._file, self._pooling, self._max_tokens = os.fspath(model), file, pooling, max_tokens
        self.name = f"{self._model if self._folder is None else self._folder.resolve().name}/{file}:{pooling}"
        self._loading = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    async def load(self) -> None:
        """Download and load the model now, so that a failure shows at start-up and the first call is not slow."""
        await asyncio.to_thread(self._load)

    async def __call__(self, texts: list[str]) -> Any:
        return await asyncio.to_thread(self._embed, texts)

    def _find(self, file: str) -> str:
        from huggingface_hub import hf_hub_download

        return str(hf_hub_download(self._model, file) if self._folder is None else self._folder / file)

    def _load(self) -> tuple[Any, Any]:
        from onnxruntime import InferenceSession, SessionOptions
        from tokenizers import Padding, Tokenizer, Truncation

        with self._loading:
            if self._loaded is None:
                tokenizer = Tokenizer.from_file(self._find("tokenizer.json"))
                tokenizer.padding, tokenizer.truncation = Padding(), Truncation(self._max_tokens)
                options = SessionOptions()
                options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the bot needs the cores too
                session = InferenceSession(self._find(self._file), options, providers=["CPUExecutionProvider"])
                self._loaded = tokenizer.compile(), session
            return self._loaded

    def _embed(self, texts: list[str]) -> Any:
        import numpy as np

        tokenizer, session = self._load()
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))  # so that a batch needs little padding
        vectors: list[Any] = [None] * len(texts)
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            encoded = tokenizer.encode_batch([texts[at].encode(errors="replace").decode() for at in batch])
            inputs = {
                name: np.array([getattr(each, field) for each in encoded], np.int64)
                for name, field in (("input_ids", "ids"), ("attention_mask",) * 2, ("token_type_ids", "type_ids"))
            }
            tokens = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0]
            mask = inputs["attention_mask"][:, :, None].astype(np.float32)
            pooled = tokens[:, 0] if self._pooling == "cls" else (tokens * mask).sum(axis=1) / mask.sum(axis=1)
            for at, vector in zip(batch, pooled, strict=True):
                vectors[at] = vector / np.linalg.norm(vector)
        return np.array(vectors)
