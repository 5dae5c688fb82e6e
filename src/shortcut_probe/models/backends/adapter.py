"""PEFT adapters, opened by peft."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file

from shortcut_probe.errors import UserError, about, first_line
from shortcut_probe.files import read_json
from shortcut_probe.models.backends.prompted import load_language_model
from shortcut_probe.models.checkpoints import model_folder
from shortcut_probe.models.loading import load_own_tokenizer, load_with_report, require_weights

CONFIG = "adapter_config.json"


def is_adapter(folder: Path) -> bool:
    return (folder / CONFIG).is_file()


def base_folder(adapter: Path) -> Path:
    """The base may lie beside the adapter. A relative path may date from any folder above it."""
    if (adapter / "config.json").is_file() and [*adapter.glob("model*"), *adapter.glob("pytorch_model*")]:
        return adapter
    try:
        config = read_json(adapter / CONFIG)
        name, revision = str(config["base_model_name_or_path"]), config.get("revision") or "main"
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{adapter / CONFIG} names no base model. Save the adapter again.") from None
    nearby = (start / name for start in (Path(), *adapter.resolve().parents))
    with about(f"base_model_name_or_path in {adapter / CONFIG}"):
        return next((path for path in nearby if (path / "config.json").is_file()), None) or model_folder(
            name, revision
        )


def load_adapter(adapter: Path, base: Path, as_language_model: bool) -> Any:
    from peft import PeftModel

    weights = _weights(adapter)
    # transformers would itself apply an adapter that it finds beside the base.
    with TemporaryDirectory() as name:
        for path in base.iterdir():
            if not path.name.startswith("adapter_"):
                (Path(name) / path.name).symlink_to(path.resolve())
        try:
            model, absent = (
                (load_language_model(Path(name)), set())
                if as_language_model
                else _base(Path(name), adapter, weights)
            )
        except UserError as error:
            raise UserError(str(error).replace(name, str(base))) from error
    _fit_embeddings(model, adapter, weights)
    supplied = {key.removeprefix("base_model.model.").replace(".modules_to_save", "") for key in weights}
    require_weights(adapter, absent - supplied)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")
            model = PeftModel.from_pretrained(model, adapter)
    except Exception as error:
        raise UserError(f"The adapter in {adapter} does not fit {base}: {first_line(error)}.") from error
    return model


def virtual_tokens(model: Any) -> int:
    """The positions that a tuned prompt takes."""
    return getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", None) or 0


def _fit_embeddings(model: Any, adapter: Path, weights: dict[str, torch.Tensor]) -> None:
    """To the tokens that were added for the adapter, such as a pad token."""
    table = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is table)
    sizes = [len(w) for key, w in weights.items() if f".{name}." in key and key.endswith("weight")]
    if not sizes and any(adapter.glob("tokenizer*")):
        sizes = [len(load_own_tokenizer(adapter))]
    if max(sizes, default=0) > len(table.weight):
        with torch.random.fork_rng():  # rows that the adapter lacks are drawn
            torch.manual_seed(0)
            model.resize_token_embeddings(max(sizes))


def _weights(adapter: Path) -> dict[str, torch.Tensor]:
    try:
        if (adapter / "adapter_model.safetensors").is_file():
            return load_file(adapter / "adapter_model.safetensors")
        return dict(torch.load(adapter / "adapter_model.bin", "cpu", weights_only=True))
    except Exception as error:
        raise UserError(
            f"The adapter in {adapter} cannot be read ({first_line(error)}). Save it again."
        ) from None


def _base(folder: Path, adapter: Path, weights: dict[str, torch.Tensor]) -> tuple[Any, set[str]]:
    """An adapter's config does not record its labels. Its head shows how many there are."""
    overrides: dict[str, Any] = {}
    if (adapter / "config.json").is_file():
        own = read_json(adapter / "config.json")
        overrides = {key: own[key] for key in ("pad_token_id", "problem_type") if key in own}
        overrides |= (
            {"id2label": {int(n): name for n, name in own["id2label"].items()}} if "id2label" in own else {}
        )
    heads = ("score", "classifier", "classification_head")
    sizes = [
        len(w)
        for key, w in weights.items()
        if w.ndim == 2 and "lora_" not in key and {*key.split(".")[2:3]} & {*heads}
    ]
    known = overrides.get("id2label") or read_json(folder / "config.json").get("id2label", range(2))
    if sizes and len(known) != min(sizes):
        overrides["id2label"] = {index: f"LABEL_{index}" for index in range(min(sizes))}
    return load_with_report(folder, **overrides)
