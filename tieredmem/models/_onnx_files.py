"""The files of an ONNX model, in a folder or on the Hugging Face Hub."""

import json
import mmap
import os
import re
from pathlib import Path, PurePosixPath

from ..errors import ModelError

# How onnx.proto encodes a tensor's `external_data` entry with the key "location", up to the varint length of its
# value. onnxruntime cannot list these files, and the `onnx` package would be a large dependency for this alone.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


class ModelFiles:
    """Finds a model's files by their names within it, and downloads those that are on the Hub."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self._model = os.fspath(model)
        self.folder = Path(model) if isinstance(model, os.PathLike) or os.path.isdir(model) else None
        self.name = self._model if self.folder is None else self.folder.resolve().name

    def find(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        if self.folder is None:
            return Path(hf_hub_download(self._model, file))
        if not (self.folder / file).is_file():
            raise FileNotFoundError(f"the model's folder lacks {self.folder / file}")
        return self.folder / file

    def external_data(self, file: str) -> dict[str, Path]:
        """Return the files that hold weights of the graph in `file`, by the names that the graph has for them."""
        with self.find(file).open("rb") as graph, mmap.mmap(graph.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names = {data[match.end() : match.end() + _varint(match[1])].decode() for match in _LOCATION.finditer(data)}
        if any(Path(name).anchor or ".." in Path(name).parts for name in names):
            raise ModelError(f"{file} refers to data outside its folder")
        return {name: self.find(str(PurePosixPath(file).parent / name)) for name in sorted(names)}

    def token_limit(self) -> int | None:
        """Return how many tokens the model has positions for, if it has a `config.json` that says so."""
        from huggingface_hub.errors import EntryNotFoundError

        try:
            positions = json.loads(self.find("config.json").read_bytes()).get("max_position_embeddings")
        except (FileNotFoundError, EntryNotFoundError):
            return None
        if not isinstance(positions, int) or positions < 8:
            return None
        return positions - positions % 8  # RoBERTa's family declares 514 or 8194, and reserves two


def _varint(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data))
