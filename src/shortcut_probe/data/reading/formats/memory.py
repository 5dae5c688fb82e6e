"""Tables from `datasets`, pandas and polars."""

from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.reading.formats.records import as_text
from shortcut_probe.data.reading.formats.typed import as_strings, literal_name
from shortcut_probe.data.reading.options import require_size
from shortcut_probe.errors import UserError, first_line, listed


def read_hub(repository: str, part: str | None, revision: str | None) -> pl.DataFrame:
    import datasets  # slow to import

    config, _, split = (part or "train").rpartition("/")
    try:
        builder = datasets.load_dataset_builder(repository, config or None, revision=revision)
        require_size(builder.info.download_size or 0)
        rows = datasets.load_dataset(repository, config or None, split=split, revision=revision)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"there is no such file, and as a hub data set it could not be loaded ({first_line(error)}). "
            "Check the path. For a data set, name its `part` as CONFIG/SPLIT."
        ) from None
    return _from_data_set(rows)


def read_saved_data_set(folder: Path, part: str | None) -> pl.DataFrame:
    import datasets

    return read_memory(datasets.load_from_disk(str(folder)), part)


def read_memory(source: Any, part: str | None) -> pl.DataFrame:
    if isinstance(source, dict) and any(hasattr(value, "features") for value in source.values()):
        if part not in source and (part or len(source) > 1):
            raise UserError(f"it has the splits {listed(source)}. Name one as `part`.")
        source = source[part or next(iter(source))]
    if hasattr(type(source), "features") and hasattr(type(source), "data"):
        return _from_data_set(source)
    if hasattr(source, "iloc") and source.ndim == 2:  # pandas allows any mix of types in a column
        require_size(rows=len(source), columns=source.shape[1])
        cells = source.astype(object).where(source.notna(), None).to_numpy().T
        source = {
            literal_name(str(name)): list(map(as_text, column))
            for name, column in zip(source.columns, cells, strict=True)
        }
    try:
        table = (
            source.collect()
            if isinstance(source, pl.LazyFrame)
            else pl.DataFrame(source, strict=False, infer_schema_length=None)
        )
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        raise UserError(
            f"it is a {type(source).__name__}. Give a path, a polars or pandas frame, or a datasets.Dataset."
        ) from None
    return as_strings(table, {})


def _from_data_set(rows: Any) -> pl.DataFrame:
    require_size(rows.data.nbytes, len(rows))
    return as_strings(pl.DataFrame(rows.with_format("arrow")[:]), rows.features.to_dict())
