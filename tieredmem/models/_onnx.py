"""A sentence embedder that runs in this process."""

import os
import threading
from typing import Any, Literal

from .._extras import needs_extra
from .._threads.waiting import offload
from ._onnx_files import ModelFiles
from ._prefixes import Prefixed

_BATCH = 32


class OnnxEmbedder(Prefixed):
    """An `embedder` over a model on the Hugging Face Hub or in a folder.

    It needs the `onnx` extra. It loads on first use, and runs in this process, on a thread.

    Args:
        model: A name on the Hub, or a folder. It needs `tokenizer.json` and `file`. The default is 23 MB, and for
            English only.
        file: The ONNX graph, whose first output has a vector for each token. Its weights may be in files beside it.
        pooling: Whether a text's vector is the mean of its tokens' vectors, or the first of them.
        max_tokens: A text is cut to this many tokens, or to the limit in the model's `config.json` if that is lower.
        query_prefix: Put before each query, such as `"query: "` for E5.
        document_prefix: Put before each stored text, such as `"passage: "`. It becomes part of `name`.

    Raises:
        FileNotFoundError: The folder lacks a file.
        TypeError: A prefix is not a string.
        ValueError: `pooling` is unknown, or `max_tokens` is below 1.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "Xenova/all-MiniLM-L6-v2",
        *,
        file: str = "onnx/model_quantized.onnx",
        pooling: Literal["mean", "cls"] = "mean",
        max_tokens: int = 256,
        query_prefix: str = "",
        document_prefix: str = "",
    ) -> None:
        with needs_extra("onnx"):
            import huggingface_hub  # noqa: F401
            import onnxruntime  # noqa: F401
            import tokenizers  # noqa: F401
        if pooling not in ("mean", "cls"):
            raise ValueError("pooling must be 'mean' or 'cls'")
        if max_tokens < 1:
            raise ValueError("max_tokens must be at least 1")
        self._files = ModelFiles(model)
        if self._files.folder is not None:
            self._files.find(file)
            self._files.find("tokenizer.json")
        super().__init__(f"{self._files.name}/{file}:{pooling}", query_prefix, document_prefix)
        self._file, self._pooling, self._max_tokens = file, pooling, max_tokens
        self._loading = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    async def load(self) -> None:
        """Download and load the model now, so that a failure shows at start-up and the first call is not slow.

        Raises:
            FileNotFoundError: The folder lacks a file of weights.
            ModelError: The graph refers to weights outside its folder.
        """
        await offload(self._load)

    async def __call__(self, texts: list[str], *, query: bool = False) -> Any:
        """Embed texts.

        Args:
            texts: The texts. Long ones are cut.
            query: Whether they get the prefix of queries, rather than that of documents.

        Returns:
            A numpy array with a unit vector for each text.
        """
        return await offload(self._embed, self._prefixed(texts, query))

    def _load(self) -> tuple[Any, Any]:
        from tokenizers import Padding, Tokenizer, Truncation

        with self._loading:
            if self._loaded is None:
                tokenizer = Tokenizer.from_file(str(self._files.find("tokenizer.json")))
                limit = min(self._max_tokens, self._files.token_limit() or self._max_tokens)
                tokenizer.padding, tokenizer.truncation = Padding(), Truncation(limit)
                self._loaded = tokenizer.compile(), self._session()
            return self._loaded

    def _session(self) -> Any:
        import numpy as np
        from onnxruntime import InferenceSession, SessionOptions

        options = SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the bot needs the cores too
        weights = self._files.external_data(self._file)
        # The Hub's cache is made of links. Releases of onnxruntime that may refuse to follow them can copy from memory.
        from_memory = getattr(options, "add_external_initializers_from_files_in_memory", None)
        if from_memory is not None and any(path.is_symlink() for path in weights.values()):
            buffers = [np.memmap(path, mode="r") for path in weights.values()]
            from_memory(list(weights), buffers, list(map(len, buffers)))
        return InferenceSession(str(self._files.find(self._file)), options, providers=["CPUExecutionProvider"])

    def _embed(self, texts: list[str]) -> Any:
        import numpy as np

        tokenizer, session = self._load()
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))  # so that a batch needs little padding
        vectors: list[Any] = [None] * len(texts)
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            encoded = tokenizer.encode_batch([texts[at] for at in batch])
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
