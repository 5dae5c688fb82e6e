"""Loading a PEFT adapter, such as LoRA weights, onto the base model that it was trained on.

peft applies the adapter. This module finds the base, and gives it the head and the vocabulary that the
adapter was trained with, neither of which an adapter's config records.
"""

import re
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file

from shortcut_probe.errors import UserError, first_line, prefix_errors
from shortcut_probe.files import read_json
from shortcut_probe.models.checkpoints import model_folder
from shortcut_probe.models.loading import (
    load_classifier,
    load_language_model,
    load_saved_tokenizer,
    refuse_missing_weights,
)

# The start of the name of a head's weight in an adapter's file, as in "base_model.model.score.weight".
HEAD_WEIGHT = r"\w+\.\w+\.(score|classifier|classification_head)\b"
Weights = dict[str, torch.Tensor]


def base_folder(adapter: Path) -> Path:
    """Return the folder of the adapter's base model, downloading it if need be.

    The base may lie in the adapter's own folder. Otherwise the adapter's config names it. A relative path
    there dates from wherever the training was started, so it is also tried in every folder above the adapter.
    """
    has_base_weights = any(adapter.glob("model*")) or any(adapter.glob("pytorch_model*"))
    if has_base_weights and (adapter / "config.json").is_file():
        return adapter
    config_file = adapter / "adapter_config.json"
    try:
        config = read_json(config_file)
        name = str(config["base_model_name_or_path"])
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{config_file} names no base model. Save the adapter again.") from None
    for start in (Path(), *adapter.resolve().parents):
        if (start / name / "config.json").is_file():
            return start / name
    with prefix_errors(f"base_model_name_or_path in {config_file}"):
        return model_folder(name, config.get("revision") or "main")


def load_adapter(adapter: Path, base: Path, as_language_model: bool) -> Any:
    """Return the base model with the adapter applied, as a classifier or as a language model."""
    from peft import PeftModel

    weights = _read_weights(adapter)
    missing: set[str] = set()
    # transformers would itself apply an adapter that it finds beside the base. So the base is loaded from
    # a folder of links to all of its other files.
    with TemporaryDirectory() as name:
        links = Path(name)
        for path in base.iterdir():
            if not path.name.startswith("adapter_"):
                (links / path.name).symlink_to(path.resolve())
        try:
            if as_language_model:
                model = load_language_model(links)
            else:
                model, missing = load_classifier(links, **_head_config(adapter, weights, base))
        except UserError as error:
            raise UserError(str(error).replace(name, str(base))) from error
    _grow_embeddings(model, adapter, weights)
    supplied = {key.removeprefix("base_model.model.").replace(".modules_to_save", "") for key in weights}
    refuse_missing_weights(adapter, missing - supplied)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")  # peft would only warn
            return PeftModel.from_pretrained(model, adapter)
    except Exception as error:
        raise UserError(f"The adapter in {adapter} does not fit {base}: {first_line(error)}.") from error


def virtual_tokens(model: Any) -> int:
    """Return how many positions a tuned prompt takes away from the text. It is 0 for any other model."""
    peft_config = getattr(model, "active_peft_config", None)
    return getattr(peft_config, "num_virtual_tokens", None) or 0


def _read_weights(adapter: Path) -> Weights:
    """Return the tensors in the adapter's file, by their names."""
    try:
        if (adapter / "adapter_model.safetensors").is_file():
            return load_file(adapter / "adapter_model.safetensors")
        return dict(torch.load(adapter / "adapter_model.bin", "cpu", weights_only=True))
    except Exception as error:
        raise UserError(
            f"The adapter in {adapter} cannot be read ({first_line(error)}). Save it again."
        ) from None


def _head_config(adapter: Path, weights: Weights, base: Path) -> dict[str, Any]:
    """Return the values to set in the base's config, so that its head is the one that the adapter trained.

    They come from a config.json beside the adapter, if there is one. If the known labels are too many or too
    few for the head in the adapter's weights, they are replaced by LABEL_0, LABEL_1 and so on.
    """
    overrides = {}
    if (adapter / "config.json").is_file():
        saved = read_json(adapter / "config.json")
        overrides = {key: saved[key] for key in ("pad_token_id", "problem_type") if key in saved}
        if "id2label" in saved:
            overrides["id2label"] = {int(index): name for index, name in saved["id2label"].items()}
    head_widths = [
        len(weight)
        for key, weight in weights.items()
        if weight.ndim == 2 and "lora_" not in key and re.match(HEAD_WEIGHT, key)
    ]
    # A config that names no labels has transformers' default of two.
    known_labels = overrides.get("id2label") or read_json(base / "config.json").get("id2label", range(2))
    # Of a head's layers, the one that gives the logits is the narrowest.
    if head_widths and len(known_labels) != min(head_widths):
        overrides["id2label"] = {index: f"LABEL_{index}" for index in range(min(head_widths))}
    return overrides


def _grow_embeddings(model: Any, adapter: Path, weights: Weights) -> None:
    """Add rows to the base's embeddings for tokens that were added with the adapter, such as a pad token.

    The size comes from the embeddings in the adapter's weights, or else from the tokenizer beside it.
    """
    embeddings = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is embeddings)
    sizes = [len(weight) for key, weight in weights.items() if f".{name}." in key and key.endswith("weight")]
    if not sizes and any(adapter.glob("tokenizer*")):
        sizes = [len(load_saved_tokenizer(adapter))]
    if max(sizes, default=0) > len(embeddings.weight):
        # Rows that the adapter lacks are drawn at random, and must be the same on every load.
        with torch.random.fork_rng():
            torch.manual_seed(0)
            model.resize_token_embeddings(max(sizes))
