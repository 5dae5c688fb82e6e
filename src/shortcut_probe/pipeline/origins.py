"""What identifies a model or a data source in a key, and where to get it. Uses no network.

A hub repository is identified by its declared id and revision; local files by their content.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from shortcut_probe.data.sources import OWN_SOURCE, SOURCES
from shortcut_probe.errors import UserError
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.hub_ids import is_data_set_id
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.config import Model, Study
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.own import OwnShortcut, OwnSource

MEMO = "fingerprints.json"
MODEL_FILES = ("*.json", "*.txt", "*.model", "*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Origin:
    name: str
    identity: dict[str, Any]
    location: dict[str, Any] = field(default_factory=dict)


def model_origin(model: Model, fingerprints: Fingerprints) -> Origin:
    folder = Path(model.id).expanduser()
    if (folder / "config.json").is_file():
        return Origin("local", {"files": _model_files(folder, fingerprints)}, {"folder": str(folder)})
    if folder.exists():
        raise UserError(
            f"models: {folder} is not a model folder: it holds no config.json. "
            "Name the folder that save_pretrained wrote."
        )
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model.id):
        raise UserError(
            f"models: there is no folder '{model.id}', and it is not a hub id such as "
            "distilbert/distilgpt2. A relative path starts from the folder in which snakemake runs."
        )
    return Origin(folder.name, {"id": model.id, "revision": model.revision})


def random_origin(model: Model) -> Origin:
    if model.id not in SHAPES:
        raise UserError(
            f"random_weights: the shape of {model.id} is not known. Leave that key out, or choose from: "
            f"{', '.join(SHAPES)}."
        )
    return Origin(f"random-{Path(model.id).name}", {"id": model.id, "random": True})


def data_origin(name: str, splits: Sequence[str] | None, study: Study, fingerprints: Fingerprints) -> Origin:
    """Without `splits`, those of the entanglement study: train, and whichever evaluation splits exist."""
    source = SOURCES[name]
    identity: dict[str, Any] = {"source": name, "version": source.version}
    if splits:
        identity["splits"] = list(splits)
    if source.hub is None:
        return Origin(name, identity)
    if study.data_dir is not None and not _holds_only_others(study.data_dir, name):
        paths = _split_files(name, *wanted_splits(name, splits), study.data_dir)
        files = {split: fingerprints.of(path) for split, path in paths.items()}
        return Origin(name, identity | {"files": files}, {"paths": {s: str(p) for s, p in paths.items()}})
    repository = study.hub.get(name, source.hub)
    clone = Path(repository.id).expanduser()
    if clone.is_dir():
        return Origin(name, identity | {"files": _clone_files(clone, fingerprints)}, {"clone": str(clone)})
    return Origin(name, identity | {"id": repository.id, "revision": repository.revision})


def own_origin(name: str, source: OwnSource, fingerprints: Fingerprints) -> Origin:
    paths = {split: path for split in ("train", "validation") if (path := getattr(source, split))}
    files = {}
    for split, path in paths.items():
        if not (is_data_set_id(path) or Path(path).expanduser().exists()):
            raise UserError(
                f"sources.{name}.{split}: there is no file '{path}'. A relative path starts from the folder "
                "in which snakemake runs."
            )
        files[split] = path if is_data_set_id(path) else fingerprints.of(Path(path).expanduser())
    options = source.model_dump(exclude={"train", "validation"})
    return Origin(
        name,
        {"source": name, "version": OWN_SOURCE.version, "files": files, "options": options},
        {"own": paths},
    )


def require_unchanged(job: Job) -> None:
    """A job's key was made from its local files as they were when the study started."""
    fingerprints, context = Fingerprints(Path(job.folder).parents[1] / MEMO), job.context
    found: list[tuple[object, Any, Any]] = []  # where, then and now
    if context.model_folder:
        files = read_manifest(job.input("model"))["settings"]["files"]
        found.append((context.model_folder, files, _model_files(Path(context.model_folder), fingerprints)))
    if context.clone:
        found.append((context.clone, job.settings["files"], _clone_files(Path(context.clone), fingerprints)))
    for split, path in (context.paths or context.own or {}).items():
        if job.settings["files"][split] != path:  # a hub id stands for itself
            found.append((path, job.settings["files"][split], fingerprints.of(Path(path).expanduser())))
    if job.stage == "dataset" and (code := job.settings["shortcut"].get("code")):
        module = module_file(OwnShortcut(**job.settings["shortcut"]["options"]).spec.partition(":")[2])
        found.append((module, code, fingerprints.of(module)))
    if changed := [place for place, then, now in found if then != now]:
        raise UserError(
            f"{changed[0]} has changed since this study started, so its results would be stored under the "
            "old key. Run snakemake again, which plans for the files as they are now."
        )


def _model_files(folder: Path, fingerprints: Fingerprints) -> dict[str, str]:
    return {path.name: fingerprints.of(path) for pattern in MODEL_FILES for path in folder.glob(pattern)}


def _clone_files(clone: Path, fingerprints: Fingerprints) -> dict[str, str]:
    content = [*clone.rglob("*.parquet"), *clone.glob("README.md")]
    return {str(path.relative_to(clone)): fingerprints.of(path) for path in content}


def module_file(function: str) -> Path:
    """The source of module:function, found without running it."""
    path: Any = [*sys.path, "."]
    for part in function.partition(":")[0].split("."):
        if not (spec := PathFinder.find_spec(part, path)):
            break
        path = spec.submodule_search_locations or []
    if not (spec and spec.origin):
        raise UserError(
            f"cues: the module of {function} was not found. Put it in the folder in which snakemake runs."
        )
    return Path(spec.origin)


def wanted_splits(source: str, splits: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """The required and the optional ones."""
    if splits:
        return list(splits), []
    first, *others = SOURCES[source].evaluation_splits
    return ["train", first], others


def _holds_only_others(data_dir: Path, name: str) -> bool:
    """A folder that holds no source at all is a mistake, and is reported as one."""
    held = [source for source in SOURCES if (data_dir / source).is_dir()]
    return bool(held) and name not in held


def _split_files(name: str, required: list[str], optional: list[str], data_dir: Path) -> dict[str, Path]:
    hub = SOURCES[name].hub
    paths = {split: data_dir / name / f"{split}.parquet" for split in required + optional}
    for split, path in paths.items():
        if hub and not path.is_file() and (theirs := path.with_stem(hub.renamed.get(split, split))).is_file():
            paths[split] = theirs
    for split in required:
        if not paths[split].is_file():
            raise UserError(
                f"data_dir: {paths[split]} is missing, and this study needs that split of {name}. "
                "Correct the path, or leave data_dir out to download the data."
            )
    return {split: path for split, path in paths.items() if path.is_file()}
