"""A repair's folder. Nothing of the user's is ever overwritten."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.files import write_json

MODEL, TRAIN, SCORED, REPORT, RESULT = "model", "train.csv", "scored.parquet", "repair.html", "repair.json"
AUDIT_BEFORE, AUDIT_AFTER, WORK = "audit-before", "audit-after", "repair-work"
OUTPUTS = (MODEL, TRAIN, SCORED, REPORT, AUDIT_AFTER)
FORMAT_VERSION = 1


def claim(folder: Path, inputs: Iterable[str]) -> None:
    """`inputs` are the names of the user's files and models."""
    out = folder.resolve()
    ours = [out / name for name in (*OUTPUTS, AUDIT_BEFORE, WORK, RESULT)]
    for name in inputs:
        path = Path(name).expanduser().resolve()
        if (path / "config.json").is_file() and out.is_relative_to(path):
            raise UserError(
                f"--out {folder} would write into the folder of the model {name}. Choose another."
            )
        if any(map(path.is_relative_to, ours)):
            raise UserError(f"--out {folder} would overwrite {name}. Choose another folder.")
    if (out / RESULT).is_file() and b'"format_version"' in (out / RESULT).read_bytes()[:100]:
        return
    if taken := [path for path in ours if path.exists()]:
        raise UserError(f"{taken[0]} exists, and is not from a repair. Choose another --out.")
    try:
        mark_unfinished(out)
    except OSError as error:
        raise UserError(f"--out {folder} cannot be made ({error.strerror}). Choose another folder.") from None


def mark_unfinished(folder: Path) -> None:
    write_json(folder / RESULT, {"format_version": FORMAT_VERSION, "unfinished": True})


def clear(folder: Path) -> None:
    """Of an earlier repair's outputs, which must not be taken for this one's."""
    mark_unfinished(folder)
    for path in (folder / name for name in OUTPUTS):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
