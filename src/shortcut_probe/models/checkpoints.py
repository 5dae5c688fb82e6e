"""Finding a model's folder, and what its files say before it is loaded."""

import re
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json
from shortcut_probe.hub import download_model


def model_folder(name: str, revision: str = "main") -> Path:
    """`name` is a folder, or a hub id to download."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise UserError(f"There is no folder '{name}', and it is not a hub id such as distilbert/distilgpt2.")
    return download_model(name, revision)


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
