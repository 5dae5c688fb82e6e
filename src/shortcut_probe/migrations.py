"""Everything that opens what earlier releases stored.

Users keep their caches, audits and repairs across upgrades, so every release must open all of them. The rest
of the package knows only today's files, and calls a function here to bring an older file up to date. These
functions work on plain JSON, tables and paths, so that any layer may call them.

Every format is still at version 1, but the releases have added keys and files within it. So the sections
below go by the release that wrote the file. `tests/released` holds real files of those releases.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shortcut_probe.files import read_json

# Format 1, as 77fc7e8 wrote it.


def upgraded_audit(values: dict[str, Any]) -> dict[str, Any]:
    """Return the content of an audit.json with the keys that 77fc7e8 did not write.

    That release gave cues no id and an audit no outcome. It tested words only when asked to, so an audit in
    which it found nothing is inconclusive, and not a pass.
    """
    cues = [{"id": cue.get("cue") or cue["name"]} | cue for cue in values.get("cues", [])]
    values = values | {"cues": cues}
    if "outcome" in values:
        return values
    found_a_fault = bool(values["hard_rows"])
    return values | {
        "outcome": "shortcut" if found_a_fault else "inconclusive",
        "challenge_failed": values["hard_rows"] == "challenge",
        "doubts": [] if found_a_fault else ["This audit tested only cues of form. Run it again."],
    }


def pair_template_beside(checkpoint: Path) -> str | None:
    """Return the pair template of a study's checkpoint, which 77fc7e8 recorded only in the run's manifest."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        manifest = read_json(checkpoint.resolve().parent / "manifest.json")
        return manifest["settings"]["tokens"]["pair_template"]
    return None


# Format 1, as 77fc7e8 and 51b6b22 wrote it.


def upgraded_repair(values: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a repair.json in which each set of scores says which rest on edited rows.

    51b6b22 did not record that. It used edited rows for both scores whenever a cue could be edited.
    """
    upgraded = dict(values)
    for name in ("before", "after", "change"):
        scores = values.get(name)
        if scores:
            is_edited = any(cue["edited"] for cue in scores["cues"])
            upgraded[name] = {"from_edits": ["neutral", "worst_group"] if is_edited else []} | scores
    return upgraded


def latest_answer_files(caches: Iterable[Path]) -> list[Path]:
    """Return the newest files of a function's answers from before answers were kept in SQLite.

    Those releases wrote one folder of safetensors files for each model, under an output folder's `cache`.
    """
    folders = [folder for cache in caches for folder in cache.glob("predictions/*")]
    if not folders:
        return []
    newest = max(folders, key=lambda folder: folder.stat().st_mtime)
    return list(newest.glob("*.safetensors"))


# A result file is written last, so a file that is newer than it by more than this has been changed by hand.
SLACK_SECONDS = 2
SAVED_MODEL_FILES = (
    "config.json",
    "generation_config.json",
    "model*.safetensors*",
    "tokenizer*",
    "*.jinja",
    "vocab.*",
    "merges.txt",
    "*.model",
    "special_tokens_map.json",
    "added_tokens.json",
)


def unrecorded_results(folder: Path) -> Iterator[Path]:
    """Yield the files that we wrote in an output folder that has no record in `.shortcut-probe/`.

    They are the files that the folder's own result files name. That is an inference, so the caller sets
    them aside instead of deleting them.
    """
    yield from _audit_files(folder)
    yield from _repair_files(folder)
    if _read_result(folder / "compare.json").get("difference"):
        yield from _unchanged_since(folder / "compare.json", [folder / "compare.html"])
    if _read_result(folder / "scan.json", required_key="scanned_rows"):
        yield folder / "scan.json"
    yield from _study_files(folder)


def _audit_files(folder: Path) -> Iterator[Path]:
    """Yield the files of the audit in this folder, if there is one."""
    result_file = folder / "audit.json"
    audit = _read_result(result_file)
    if not audit:
        return
    # Each of these files was written if the result has this key.
    keys = {"report.html": "verdict", "retrain.yaml": "retraining_study"}
    files = [folder / name for name, key in keys.items() if audit.get(key)]
    if audit.get("repair"):
        files += _model_files(folder / "repaired")
    yield from _unchanged_since(result_file, files)
    if _read_result(folder / "baseline.json").get("sentence", "") == audit.get("sentence"):
        yield folder / "baseline.json"


def _repair_files(folder: Path) -> Iterator[Path]:
    """Yield the files of the repair in this folder, if there is one, and those of its two audits."""
    result_file = folder / "repair.json"
    repair = _read_result(result_file)
    if not repair:
        return
    # Each of these files was written if the result has this key.
    keys = {"repair.html": "outcome", "train.csv": "cues", "scored.parquet": "before"}
    files = [folder / name for name, key in keys.items() if repair.get(key)]
    if repair.get("step"):
        files += _model_files(folder / "model")
    yield from _unchanged_since(result_file, files)
    yield from _audit_files(folder / "audit-before")
    yield from _audit_files(folder / "audit-after")


def _study_files(folder: Path) -> Iterator[Path]:
    """Yield the tables, figures and report that a study's manifests list."""
    for tables in (folder / "tables", folder / "partial"):
        manifest = _read_result(tables / "manifest.json")
        if manifest.get("stage") == "aggregate":
            files = [tables / name for name in manifest["settings"]["files"]]
            yield from _unchanged_since(tables / "manifest.json", files)
    manifest = _read_result(folder / "figures/manifest.json")
    if manifest.get("stage") == "figures":
        stems = [folder / "figures" / name for name in manifest["settings"]["figures"]]
        files = [stem.with_suffix(suffix) for stem in stems for suffix in (".png", ".pdf")]
        yield from _unchanged_since(folder / "figures/manifest.json", [*files, folder / "report.html"])


def _model_files(folder: Path) -> list[Path]:
    return [path for pattern in SAVED_MODEL_FILES for path in folder.glob(pattern)]


def _read_result(path: Path, required_key: str = "format_version") -> dict[str, Any]:
    """Return the file's content if it looks like one of our results, and otherwise an empty mapping."""
    with suppress(OSError, ValueError, TypeError):
        values = read_json(path)
        if required_key in values:
            return dict(values)
    return {}


def _unchanged_since(result_file: Path, files: Iterable[Path]) -> list[Path]:
    """Return the result file, and those of the files that have not been changed since it was written."""
    latest = result_file.stat().st_mtime + SLACK_SECONDS
    return [result_file, *(path for path in files if path.is_file() and path.stat().st_mtime <= latest)]
