"""A folder for each class, with a file for each text."""

from collections import Counter
from pathlib import Path

import polars as pl

from shortcut_probe.data.reading.decoding import as_utf8
from shortcut_probe.data.reading.formats.packed import file_bytes
from shortcut_probe.data.reading.options import ReadOptions, require_size
from shortcut_probe.errors import UserError, about, listed
from shortcut_probe.hub_ids import TABLE_ENDINGS


def read_folders(root: Path, options: ReadOptions, notes: list[str]) -> tuple[pl.DataFrame, str]:
    """And the encodings of its files."""
    folder = root / (options.part or "")
    if not folder.is_dir():
        raise UserError(
            f"it has the folders {listed(p.name for p in _visible(root) if p.is_dir())}. Name one as `part`."
        )
    classes = {path.name: _visible(path) for path in _visible(folder) if path.is_dir()}
    if splits := [name for name, paths in classes.items() if sum(map(Path.is_dir, paths)) > 1]:
        raise UserError(f"it has folders of folders: {listed(splits)}. Name one as `part`.")
    files = [(label, path) for label, paths in classes.items() for path in paths if path.is_file()]
    if not files or all(path.suffix.lower() in TABLE_ENDINGS for _, path in files):
        raise UserError(
            "it is a folder. Name a file, or a folder that holds a folder of texts for each class."
        )
    require_size(sum(path.stat().st_size for _, path in files), len(files))
    rows, encodings = [], Counter[str]()
    for label, path in files:
        with about(path.relative_to(root)):
            text, encoding = as_utf8(file_bytes(path), options.encoding)
        rows.append((text.decode(), label))
        encodings[encoding] += 1
    unread = [*_visible(folder), *(path for paths in classes.values() for path in paths if path.is_dir())]
    if unread := [path.relative_to(root) for path in unread if not (path.parent == folder and path.is_dir())]:
        notes.append(f"Left out what is not a file in a class's folder: {listed(unread, 5)}.")
    names = listed((name for name, _ in encodings.most_common()), 4)
    return pl.DataFrame(rows, ["text", "label"], orient="row"), names


def _visible(folder: Path) -> list[Path]:
    hidden = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
    return sorted(path for path in folder.iterdir() if not path.name.startswith(hidden))
