"""What identifies a model or a data source in a key, and where to get it.

A hub model or built-in source is identified by its declared id and revision, and all else by its content.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shortcut_probe.data.sources import OWN_SOURCE, SOURCES
from shortcut_probe.errors import UserError, about
from shortcut_probe.files import files_in
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.hub_ids import is_data_set_id
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.config.study import Model, Study
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.keys.identities import Identities, Identity, content_hash
from shortcut_probe.pipeline.keys.model_files import is_tokenizer_file, loaded_files
from shortcut_probe.pipeline.registry import OWN_SHORTCUT
from shortcut_probe.pipeline.store.manifest import MANIFEST

MEMO = "fingerprints.json"
UNLISTED = (".codes", ".spm", ".tokenizer")  # the keys of format 1 may lack such files


@dataclass(frozen=True)
class Origin:
    name: str
    identity: dict[str, Any]
    location: dict[str, Any] = field(default_factory=dict)


def model_origin(model: Model, fingerprints: Fingerprints, identities: Identities) -> Origin:
    folder = Path(model.id).expanduser()
    if (folder / "config.json").is_file():
        content = identities.content(
            f"models.{model.id}", lambda: content_hash(_model_files(folder, fingerprints))
        )
        files = {} if content in identities.known else _model_files(folder, fingerprints)
        identity = identities.of(content, {"files": files}, lambda: _earlier_model(identities, folder, files))
        return Origin("local", identity, {"folder": str(folder), "content": content})
    if any(folder.glob("checkpoint-*")):
        raise UserError(
            f"models: {folder} holds the checkpoints of a training. Name one of them, or in an entanglement "
            f"study follow them all with {{id: {model.id}, finetuned: true}}."
        )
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


def own_origin(name: str, source: OwnSource, identities: Identities, section: str = "sources") -> Origin:
    for split, path in source.paths.items():
        key = f".{split}" if section == "sources" else ""
        if not (is_data_set_id(path) or Path(path).expanduser().exists()):
            raise UserError(
                f"{section}.{name}{key}: there is no file '{path}'. A relative path starts from the folder "
                "in which snakemake runs."
            )
    from shortcut_probe.pipeline.keys.own_content import earlier_source, source_content  # brings polars in

    content = identities.content(f"{section}.{name} {source}", lambda: source_content(name, source))
    new = {"source": name, "version": OWN_SOURCE.version, "rows": content}
    identity = identities.of(content, new, lambda: earlier_source(identities, content))
    return Origin(
        identity["source"], identity, {"own": source.paths, "source": source.model_dump(), "content": content}
    )


def own_cue(name: str, cue: OwnShortcut, source: Job, identities: Identities) -> Origin:
    from shortcut_probe.pipeline.keys.own_content import earlier_cue, function_content

    values = None
    if cue.functions:
        with about(f"cues.{name}"):
            values = identities.content(f"cues.{name} on {source.key}", lambda: function_content(cue, source))
    content = content_hash([source.key, OWN_SHORTCUT.version, cue.without_function(), values])
    new = {"name": name, "version": OWN_SHORTCUT.version, "options": cue.model_dump(), "code": values}
    identity = identities.of(content, new, lambda: earlier_cue(identities, cue, source))
    return Origin(identity["name"], identity, {"cue": cue.model_dump(), "cue_content": values})


def require_unchanged(job: Job) -> None:
    """A job's key was made from its local files as they were when the study started."""
    context, fingerprints = job.context, Fingerprints(Path(job.folder).parents[1] / MEMO)
    if context.model_folder and context.content:
        now = content_hash(_model_files(Path(context.model_folder), fingerprints))
        require_same(context.model_folder, context.content, now)
    if context.clone:
        require_same(context.clone, job.settings["files"], _clone_files(Path(context.clone), fingerprints))
    for split, path in (context.paths or {}).items():
        require_same(path, job.settings["files"][split], fingerprints.of(Path(path).expanduser()))


def require_same(subject: str, then: Any, now: Any) -> None:
    if then != now:
        raise UserError(
            f"{subject} has changed since this study started, so its results would be stored under the old "
            "key. Run snakemake again, which plans for it as it is now."
        )


def _model_files(folder: Path, fingerprints: Fingerprints) -> dict[str, str]:
    return {name: fingerprints.of(folder / name) for name in loaded_files(folder)}


def _earlier_model(identities: Identities, folder: Path, files: dict[str, str]) -> Identity | None:
    """Such a key may name stray files. It may also lack a tokenizer's, which must then be older than it."""
    for fetched, settings in identities.unrecorded("fetch_model"):
        named, made = settings.get("files", {}), (fetched / MANIFEST).stat().st_mtime
        is_same = (
            named[name] == content
            if name in named
            else name.endswith(UNLISTED) and (folder / name).stat().st_mtime < made
            for name, content in files.items()
        )
        if named and all(is_same) and all(name in files for name in named if is_tokenizer_file(name)):
            return settings
    return None


def _clone_files(clone: Path, fingerprints: Fingerprints) -> dict[str, str]:
    content = [path for path in files_in(clone) if path.suffix == ".parquet" or path == clone / "README.md"]
    return {str(path.relative_to(clone)): fingerprints.of(path) for path in content}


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
