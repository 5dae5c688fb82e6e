"""From whatever the user gives as a model to a `Predictor`.

This module loads the models that are plain Python objects: functions, pickles and MLflow folders. It hands
transformers models to opening_transformers.py and URLs to backends/server.py. Each of those is imported only
then, because its libraries are slow to import.
"""

import os
import re
import runpy
import sys
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import joblib
import yaml

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.models.backends.function import FunctionPredictor
from shortcut_probe.models.backends.raters import FunctionRater
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.models.predictor import Predictor

OBJECT_NAME = r"(?:.+\.py|[\w.]+):[\w.]+"  # file.py:function or module:function
SERVER_URL = "(?i)https?://"
TRANSFORMERS_OPTIONS = ("tokenizer", "prompt", "zero_shot", "pair_template", "chat_template")


def model_name(model: Any) -> str:
    """Return the name to show for a model: its path or hub id, or else its function's or class's name."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    # A transformers model may come with its tokenizer in a tuple, or inside a pipeline.
    inner = model[0] if isinstance(model, tuple) and model else getattr(model, "model", model)
    return str(getattr(inner, "name_or_path", "") or getattr(model, "__name__", type(model).__name__))


def open_predictor(model: Any, options: ModelOptions, task: Task, memo: Path | None = None) -> Predictor:
    """Return the predictor for any kind of model that docs/models.md lists, given by name or as an object.

    `memo` is a folder in which the hashes of a checkpoint's files are remembered between runs.
    """
    name = model_name(model)
    if isinstance(model, str) and re.match(SERVER_URL, model):
        from shortcut_probe.models.backends.server import open_server

        _refuse_transformers_options(replace(options, prompt=None))
        return open_server(model, options, task)
    if options.model_name:
        raise UserError("--model-name is for a server. Give its URL as --model, or leave the name out.")
    file = None
    if isinstance(model, str | os.PathLike):
        path = Path(name).expanduser()
        path = _mlflow_pickle(path) or path
        if path.is_file():
            model = _load_pickle(path, options.allow_pickle)
            file = path
        elif re.fullmatch(OBJECT_NAME, name) and not path.exists():
            model, file = _import_object(name)
        else:  # a checkpoint's folder, or a hub id
            model = name
    if _is_transformers(model):
        from shortcut_probe.models.opening_transformers import open_transformers

        return open_transformers(model, options, task, memo)
    if not (callable(model) or hasattr(model, "predict_proba") or hasattr(model, "predict")):
        raise UserError(
            f"The model is a {type(model).__name__}. Give a folder or hub id, a transformers model or "
            "pipeline, a function, or an object with a predict method."
        )
    _refuse_transformers_options(options)
    if task.role:
        return FunctionRater(model, name, task, file)
    return FunctionPredictor(model, name, task, file)


def _refuse_transformers_options(options: ModelOptions) -> None:
    for option in TRANSFORMERS_OPTIONS:
        if getattr(options, option):
            raise UserError(f"--{option.replace('_', '-')} is only for transformers models. Leave it out.")


def _is_transformers(model: Any) -> bool:
    """Return whether this is a checkpoint's name, or an object of transformers or peft.

    It may be paired with its tokenizer. A subclass with `predict_proba` is run through that method instead.
    """
    if isinstance(model, str):
        return True
    if isinstance(model, tuple) and len(model) == 2:
        return _is_transformers(model[0])
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    return bool(packages & {"transformers", "peft"}) and not hasattr(model, "predict_proba")


def _import_object(name: str) -> tuple[Any, Path | None]:
    """Return the object that module:function or file.py:function names, and the module's file if it has one.

    A module may lie in the current folder, and a file may import the modules beside it.
    """
    module, _, attribute = name.rpartition(":")
    file = Path(module).expanduser() if module.endswith(".py") else None
    folder = str(file.parent.resolve() if file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        if file:
            namespace = SimpleNamespace(**runpy.run_path(str(file)))
            return attrgetter(attribute)(namespace), file
        model = resolve_name(name)
        module_file = getattr(sys.modules[module], "__file__", None)
        return model, Path(module_file) if module_file else None
    except Exception as error:
        raise UserError(
            f"The model {name} cannot be imported ({type(error).__name__}: {first_line(error)}). Write it "
            "as module:function or file.py:function."
        ) from error


def _mlflow_pickle(folder: Path) -> Path | None:
    """Return the pickle of a scikit-learn model that MLflow saved, or None for any other path."""
    with suppress(OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
        description = yaml.safe_load((folder / "MLmodel").read_bytes())
        path = folder / str(description["flavors"]["sklearn"]["pickled_model"])
        if path.suffix == ".pkl" and path.is_file():
            return path
    return None


def _load_pickle(path: Path, is_allowed: bool) -> Any:
    """Return the object in a pickle, if the user has allowed pickles, which can run code.

    The modules that it needs may lie beside it, in MLflow's `code` folder, or in the current folder.
    """
    if path.suffix in (".py", ".safetensors", ".json"):
        raise UserError(f"{path} is a file. Name a checkpoint's folder, or a function as file.py:function.")
    if not is_allowed:
        raise UserError(
            f"{path} would be unpickled, which can run code. If you trust it, add --allow-pickle."
        )
    for folder in (path.parent / "code", path.parent, Path.cwd()):
        # The folders stay on the path, since the model's code may import more when it runs.
        if folder.is_dir() and str(folder.resolve()) not in sys.path:
            sys.path.append(str(folder.resolve()))
    try:
        return joblib.load(path)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{path} needs the module {error.name}. Install it, or put it beside that file or in the current "
            "folder."
        ) from error
    except (AttributeError, ImportError) as error:
        raise UserError(
            f"{path} needs code that is not here ({first_line(error)}). If the training script defined it, "
            "move it to a module and save the model again. Otherwise, install the versions of the packages "
            "that the model was saved with."
        ) from error
    except Exception as error:
        raise UserError(
            f"{path} is not a pickle that loads here ({first_line(error)}). Save it with joblib.dump. For "
            "another kind of model, such as fastText's, load it in a Python file and name file.py:model."
        ) from error
