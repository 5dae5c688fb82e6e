"""Which files are ours in a folder that has no record of them: those that its result files name.

That is an inference, so such files are set aside instead of deleted.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shortcut_probe.files import read_json

SLACK = 2  # seconds. A result file is written last, so a file that is newer by more has been changed.
SAVED_MODEL = (
    *("config.json", "generation_config.json", "model*.safetensors*", "tokenizer*", "*.jinja", "vocab.*"),
    *("merges.txt", "*.model", "special_tokens_map.json", "added_tokens.json"),
)


def unrecorded_results(folder: Path) -> Iterator[Path]:
    yield from _audit(folder)
    if repair := _read(marker := folder / "repair.json"):
        made = {"repair.html": "outcome", "train.csv": "cues", "scored.parquet": "before"}
        yield from _no_newer(marker, (folder / name for name, key in made.items() if repair.get(key)))
        yield from _no_newer(marker, _model(folder / "model") if repair.get("step") else [])
        yield from (*_audit(folder / "audit-before"), *_audit(folder / "audit-after"))
    if _read(marker := folder / "compare.json").get("difference"):
        yield from _no_newer(marker, [folder / "compare.html"])
    if _read(marker := folder / "scan.json", "scanned_rows"):
        yield marker
    for name in ("tables", "partial"):
        if (manifest := _read(marker := folder / name / "manifest.json")).get("stage") == "aggregate":
            yield from _no_newer(marker, (folder / name / file for file in manifest["settings"]["files"]))
    if (manifest := _read(marker := folder / "figures/manifest.json")).get("stage") == "figures":
        stems = [folder / "figures" / name for name in manifest["settings"]["figures"]]
        figures = [stem.with_suffix(suffix) for stem in stems for suffix in (".png", ".pdf")]
        yield from _no_newer(marker, [*figures, folder / "report.html"])


def _audit(folder: Path) -> Iterator[Path]:
    if audit := _read(marker := folder / "audit.json"):
        made = {"report.html": "verdict", "retrain.yaml": "retraining_study"}
        yield from _no_newer(marker, (folder / name for name, key in made.items() if audit.get(key)))
        yield from _no_newer(marker, _model(folder / "repaired") if audit.get("repair") else [])
        if _read(baseline := folder / "baseline.json").get("sentence", "") == audit.get("sentence"):
            yield baseline


def _model(folder: Path) -> list[Path]:
    return [path for pattern in SAVED_MODEL for path in folder.glob(pattern)]


def _read(path: Path, key: str = "format_version") -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        if key in (values := read_json(path)):
            return dict(values)
    return {}


def _no_newer(marker: Path, files: Iterable[Path]) -> list[Path]:
    latest = marker.stat().st_mtime + SLACK
    return [marker, *(path for path in files if path.is_file() and path.stat().st_mtime <= latest)]
