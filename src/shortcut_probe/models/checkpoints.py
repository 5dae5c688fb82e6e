"""Finding a model's folder, and checking its files before anything in it is loaded.

This module does not import torch, so that a wrong folder is refused at once.
"""

import re
from pathlib import Path

from shortcut_probe.errors import UserError, listed
from shortcut_probe.files import read_json
from shortcut_probe.hub import download_model

HUB_ID = r"(\w[\w.-]*/)?\w[\w.-]*"
# A file that gives away a folder in another library's format, and that library.
OTHER_FORMATS = {
    "MLmodel": "MLflow",
    "model_head.pkl": "SetFit",
    "config_setfit.json": "SetFit",
    "config.cfg": "spaCy",
    "saved_model.pb": "TensorFlow",
}
WRAP_IN_FUNCTION = (
    "load it in a Python file, wrap it in a function from texts to labels, and name file.py:function"
)


def model_folder(name: str, revision: str = "main") -> Path:
    """Return the folder of this name. If there is none, take the name for a hub id and download the model."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if not re.fullmatch(HUB_ID, name):
        raise UserError(f"There is no folder '{name}', and it is not a hub id such as distilbert/distilgpt2.")
    return download_model(name, revision)


def is_adapter(folder: Path) -> bool:
    """Return whether the folder holds a PEFT adapter, such as LoRA weights."""
    return (folder / "adapter_config.json").is_file()


def require_checkpoint(folder: Path) -> None:
    """Refuse a folder that is neither a transformers checkpoint nor an adapter, and say what to give."""
    for name, library in OTHER_FORMATS.items():
        if (folder / name).is_file():
            raise UserError(f"{folder} holds a model in {library}'s format. To use it, {WRAP_IN_FUNCTION}.")
    suffixes = {path.suffix for path in folder.iterdir()}
    if suffixes & {".onnx", ".gguf", ".h5"} and not suffixes & {".safetensors", ".bin"}:
        raise UserError(f"{folder} has no weights for PyTorch. To use another format, {WRAP_IN_FUNCTION}.")
    if (folder / "config.json").is_file() or is_adapter(folder):
        return
    models_inside = {*folder.glob("*.pkl"), *folder.glob("*.joblib")}
    models_inside |= {path.parent for path in folder.glob("*/*config.json") if "tokenizer" not in path.name}
    if models_inside:
        raise UserError(
            f"{folder} is not itself a model. Name one in it: {listed(sorted(models_inside), 5)}."
        )
    raise UserError(
        f"{folder} has no config.json. Name the folder that save_pretrained wrote. For another kind of "
        f"model, {WRAP_IN_FUNCTION}."
    )


def refuse_pickles(folder: Path, fix: str = "--allow-pickle") -> None:
    """Refuse a checkpoint or adapter whose weights are not all in safetensors, since a pickle can run code.

    `fix` is the flag or config key with which the user can allow pickles.
    """
    if not _has_safetensors(folder):
        raise UserError(
            f"{folder} has no weights in safetensors. Pickled weights can run code: if you trust these, "
            f"add {fix}."
        )


def _has_safetensors(folder: Path) -> bool:
    """Return whether every file of weights that would be loaded from the folder is in safetensors format."""
    if is_adapter(folder):
        if not (folder / "adapter_model.safetensors").is_file():
            return False
        if not any(folder.glob("pytorch_model*")):  # no pickled base model lies beside the adapter
            return True
    index = folder / "model.safetensors.index.json"  # it lists the files of a model that is saved in shards
    try:
        config = read_json(folder / "config.json")
        names = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
        if "transformers_weights" in config:  # a config can point transformers to a file of any name
            names.add(config["transformers_weights"])
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"{folder} has no whole config.json. Name the folder that save_pretrained wrote."
        ) from None
    return all(name.endswith(".safetensors") and (folder / name).is_file() for name in names)
