"""An audit's folder. Nothing of the user's is ever overwritten."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from shortcut_probe.errors import UserError

REPAIRED, RETRAIN, RESULT, REPORT = "repaired", "retrain.yaml", "audit.json", "report.html"
NAMES = (REPAIRED, RETRAIN, REPORT, RESULT)


def claim(folder: Path, model: str, inputs: Iterable[str]) -> None:
    out, own = folder.resolve(), Path(model).expanduser().resolve()
    if (own.is_dir() and out.is_relative_to(own)) or own.is_relative_to(out / REPAIRED):
        raise UserError(f"--out {folder} would write into the model's own folder. Choose another.")
    ours = [out / name for name in NAMES]
    for path in inputs:
        if any(Path(path).resolve().is_relative_to(taken) for taken in ours):
            raise UserError(f"--out {folder} would overwrite {path}. Choose another folder.")
    if not _is_an_audit(out) and (taken := [path for path in ours if path.exists()]):
        raise UserError(f"{taken[0]} exists, and is not from an audit. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"--out {folder} cannot be made ({error.strerror}). Choose another folder.") from None


def clear(folder: Path) -> None:
    shutil.rmtree(folder / REPAIRED, ignore_errors=True)
    for name in (RETRAIN, REPORT):
        (folder / name).unlink(missing_ok=True)


def _is_an_audit(folder: Path) -> bool:
    return (folder / RESULT).is_file() and b'"format_version"' in (folder / RESULT).read_bytes()[:100]
