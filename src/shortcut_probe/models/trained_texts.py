"""The record, inside a repaired model, of the texts from production that it was trained on.

Their labels could not judge that model, since it has seen them. The record goes wherever the model goes, so a
later audit knows to leave them out. It holds only hashes.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

import joblib

from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.caching import digest
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.tokenizing import Texts

# A key of a transformers model's config, or an attribute of a scikit-learn model.
RECORD = "trained_on_production_"


def hashes_of(texts: Iterable[Texts]) -> list[str]:
    """Return the hash by which the record knows each text."""
    return [digest(text).hex() for text in texts]


def recorded_hashes(predictor: Predictor) -> Collection[str]:
    """Return the hashes in a model's record. Most models have none."""
    parts = vars(getattr(predictor, "inner", predictor))
    holder = parts["owner"] if "owner" in parts else getattr(parts.get("model"), "config", None)
    return set(getattr(holder, "__dict__", {}).get(RECORD, ()))


def add_to_record(path: Path, texts: Iterable[Texts]) -> None:
    """Record the texts in a model that a repair has just saved, as a folder or as a joblib file."""
    hashes = hashes_of(texts)
    if path.is_dir():
        config = read_json(path / "config.json")
        write_json(path / "config.json", config | {RECORD: sorted({*hashes, *config.get(RECORD, ())})})
    else:
        model = joblib.load(path)
        setattr(model, RECORD, sorted(hashes))
        joblib.dump(model, path)
