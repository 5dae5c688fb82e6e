"""Loading a model that is a Python object: from a module, a pickle or an MLflow folder."""

import runpy
import sys
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import joblib
import yaml

from shortcut_probe.errors import UserError, first_line


def named_object(name: str) -> tuple[Any, Path | None]:
    """module:function or file.py:function, and the file. The module may lie in the current folder."""
    module, _, attribute = name.rpartition(":")
    folder = str(Path(module).expanduser().parent.resolve() if module.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        if module.endswith(".py"):
            file = Path(module).expanduser()
            return attrgetter(attribute)(SimpleNamespace(**runpy.run_path(str(file)))), file
        found, file_name = resolve_name(name), getattr(sys.modules[module], "__file__", None)
        return found, Path(file_name) if file_name else None
    except Exception as error:
        raise UserError(
            f"The model {name} cannot be imported ({type(error).__name__}: {first_line(error)}). Write it "
            "as module:function or file.py:function."
        ) from error


def mlflow_pickle(folder: Path) -> Path | None:
    """Return the pickle of a scikit-learn model that MLflow saved, or None for any other path."""
    with suppress(OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
        flavor = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"]["sklearn"]
        path = folder / str(flavor["pickled_model"])
        if path.suffix == ".pkl" and path.is_file():
            return path
    return None


def unpickled(path: Path, is_allowed: bool) -> Any:
    """Load a pickle. Its modules may lie beside it, in MLflow's `code` folder, or in the current folder."""
    if path.suffix in (".py", ".safetensors", ".json"):
        raise UserError(f"{path} is a file. Name a checkpoint's folder, or a function as file.py:function.")
    if not is_allowed:
        raise UserError(
            f"{path} would be unpickled, which can run code. If you trust it, add --allow-pickle."
        )
    for folder in (path.parent / "code", path.parent, Path.cwd()):
        # They stay on the path, since the model's code may import more when it runs.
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
            "move it to a module and save the model again. Else install the versions that it was saved with."
        ) from error
    except Exception as error:
        raise UserError(
            f"{path} is not a pickle that loads here ({first_line(error)}). Save it with joblib.dump. For "
            "another kind of model, such as fastText's, load it in a Python file and name file.py:model."
        ) from error
