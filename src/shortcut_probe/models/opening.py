"""From whatever the user has to a predictor. Only a transformers model brings torch in."""

import os
import re
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.models.backends.function import FunctionPredictor
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.python_files import mlflow_pickle, named_object, unpickled

FUNCTION = r"(?:.+\.py|[\w.]+):[\w.]+"


def model_name(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    inner = model[0] if isinstance(model, tuple) and model else getattr(model, "model", model)
    return str(getattr(inner, "name_or_path", "") or getattr(model, "__name__", type(model).__name__))


def open_predictor(model: Any, options: ModelOptions, task: Task, memo: Path | None = None) -> Predictor:
    """`memo` is a folder in which the hashes of a model's files are remembered."""
    name, path = model_name(model), None
    if isinstance(model, str | os.PathLike):
        path = Path(name).expanduser()
        path = mlflow_pickle(path) or path
        if path.is_file():
            model = unpickled(path, options.allow_pickle)
        elif re.fullmatch(FUNCTION, name) and not path.exists():
            model, path = named_object(name)
        else:
            model = name
    if _is_transformers(model):
        from shortcut_probe.models.pretrained import open_pretrained

        return open_pretrained(model, options, task, memo)
    if not (callable(model) or hasattr(model, "predict_proba") or hasattr(model, "predict")):
        raise UserError(
            f"The model is a {type(model).__name__}. Give a folder or hub id, a transformers model or "
            "pipeline, a function, or an object with a predict method."
        )
    if given := [
        key
        for key in ("tokenizer", "prompt", "zero_shot", "pair_template", "chat_template")
        if getattr(options, key)
    ]:
        raise UserError(f"--{given[0].replace('_', '-')} is only for transformers models. Leave it out.")
    return FunctionPredictor(model, name, task, path)


def _is_transformers(model: Any) -> bool:
    if isinstance(model, str) or (isinstance(model, tuple) and len(model) == 2):
        return not isinstance(model, tuple) or _is_transformers(model[0])
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return bool(packages & {"transformers", "peft"}) and not hasattr(model, "predict_proba")
