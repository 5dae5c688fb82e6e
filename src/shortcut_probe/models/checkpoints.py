"""Finding a model's folder, and what its files say before it is loaded."""

import re
from pathlib import Path

from shortcut_probe.errors import UserError, listed
from shortcut_probe.files import read_json
from shortcut_probe.hub import download_model

# Each library's folder is known by one of its files.
OTHER_FORMATS = {
    "MLmodel": "MLflow",
    "model_head.pkl": "SetFit",
    "config_setfit.json": "SetFit",
    "config.cfg": "spaCy",
    "saved_model.pb": "TensorFlow",
}
AS_FUNCTION = (
    "load it in a Python file, wrap it in a function from texts to labels, and name file.py:function"
)


def model_folder(name: str, revision: str = "main") -> Path:
    """`name` is a folder, or a hub id to download."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise UserError(f"There is no folder '{name}', and it is not a hub id such as distilbert/distilgpt2.")
    return download_model(name, revision)


def require_checkpoint(folder: Path) -> None:
    """Refuse a folder that is not a transformers checkpoint, and say what to give instead."""
    for name, library in OTHER_FORMATS.items():
        if (folder / name).is_file():
            raise UserError(f"{folder} holds a model in {library}'s format. To use it, {AS_FUNCTION}.")
    suffixes = {path.suffix for path in folder.iterdir()}
    if suffixes & {".onnx", ".gguf", ".h5"} and not suffixes & {".safetensors", ".bin"}:
        raise UserError(f"{folder} has no weights for PyTorch. To use another format, {AS_FUNCTION}.")
    if (folder / "config.json").is_file() or (folder / "adapter_config.json").is_file():
        return
    inside = [*folder.glob("*.pkl"), *folder.glob("*.joblib")]
    inside += [path.parent for path in folder.glob("*/*config.json") if "tokenizer" not in path.name]
    if inside:
        raise UserError(f"{folder} is not itself a model. Name one in it: {listed(sorted(set(inside)), 5)}.")
    raise UserError(
        f"{folder} has no config.json. Name the folder that save_pretrained wrote. For another kind of "
        f"model, {AS_FUNCTION}."
    )


def refuse_pickles(folder: Path, fix: str = "--allow-pickle") -> None:
    if (folder / "adapter_config.json").is_file():
        if not (folder / "adapter_model.safetensors").is_file():
            raise _pickled(folder, fix)
        if not any(folder.glob("pytorch_model*")):
            return
    try:
        config, index = read_json(folder / "config.json"), folder / "model.safetensors.index.json"
        weights = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
        weights |= {config["transformers_weights"]} if "transformers_weights" in config else set()
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"{folder} has no whole config.json. Name the folder that save_pretrained wrote."
        ) from None
    if not all(name.endswith(".safetensors") and (folder / name).is_file() for name in weights):
        raise _pickled(folder, fix)


def _pickled(folder: Path, fix: str) -> UserError:
    return UserError(
        f"{folder} has no weights in safetensors. Pickled weights can run code: if you trust these, "
        f"add {fix}."
    )
