"""The default model, saved again with its weights in a file of their own."""

import shutil

from huggingface_hub import hf_hub_download
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions

MODEL, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
WEIGHTS = "w" * 130 + ".bin"  # unlike the graph's name, and long enough that its length takes two bytes


def split(folder):
    (folder / "onnx").mkdir(parents=True)
    shutil.copy(hf_hub_download(MODEL, "tokenizer.json"), folder)
    options = SessionOptions()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(folder / FILE)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", WEIGHTS)
    InferenceSession(hf_hub_download(MODEL, FILE), options, providers=["CPUExecutionProvider"])
    assert (folder / "onnx" / WEIGHTS).stat().st_size > 10 * (folder / FILE).stat().st_size
    return folder


def linked(folder, links):
    """The same model, with its weights behind a link that leads out of the graph's folder."""
    (links / "onnx").mkdir(parents=True)
    shutil.copy(folder / FILE, links / FILE)
    for file in ("tokenizer.json", f"onnx/{WEIGHTS}"):
        (links / file).symlink_to(folder / file)
    return links
