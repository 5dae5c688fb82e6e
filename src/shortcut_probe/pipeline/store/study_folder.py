"""The tables that one study has stored. They need no cache, so they may have been copied anywhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from shortcut_probe.errors import UserError
from shortcut_probe.migrations import (
    repeats_shared_runs,
    runs_from_scores,
    upgraded_planned_run,
    with_methods,
)
from shortcut_probe.pipeline.store.manifest import MANIFEST, read_manifest
from shortcut_probe.pipeline.store.planned_runs import PlannedRun
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, merge_shared_rows, split_shared_rows

PAGE_TEXT = "report.json"  # all of a study's report but its figures
STUDY = "study"  # the column that tells combined studies apart
# These columns are read as text, even where every value looks like a number.
TEXT_COLUMNS = (STUDY, "experiment", "source", "shortcut", "model", "method", "set", "label", "cue", ALSO_IN)


class StudyFolder:
    """One study's tables. `path` is the study's folder, or the folder of tables itself."""

    def __init__(self, path: Path) -> None:
        self.tables_folder = _find_tables(path)
        is_subfolder = self.tables_folder == path and path.resolve().name in ("tables", "partial")
        self.folder = path.resolve().parent if is_subfolder else path
        settings = read_manifest(self.tables_folder)["settings"]
        self.analyses: list[str] = [settings["analysis"]]
        self.files: list[str] = settings["files"]
        # A study that was run in parts stores no runs of its own. It names the folders of its parts instead.
        self.parts = [self.tables_folder / part for part in settings.get("parts", [])]
        self.planned_runs: list[PlannedRun] = list(map(upgraded_planned_run, settings.get("runs", [])))
        self.table_files = {
            Path(name).stem: name for name in self.files if name.endswith((".csv", ".parquet"))
        }

    def cached_runs(self) -> list[tuple[Path, PlannedRun]]:
        """Return each planned run with the cache that holds its files, unless the study was copied away."""
        cache = self.folder.resolve().parent / "cache"
        return [(cache, planned) for planned in self.planned_runs]

    def table_names(self) -> list[str]:
        """Return the names of the tables that `read` can return."""
        return list(self.table_files)

    def has_table(self, name: str) -> bool:
        """Return whether the study has a table. Every study can list its runs, with or without a file."""
        return name == "runs" or name in self.table_files

    def read(self, name: str) -> pl.DataFrame:
        """Read a table. One from an earlier release is brought into today's form."""
        if name == "runs" and name not in self.table_files:
            runs = [StoredRun(cache, planned) for cache, planned in self.cached_runs()]
            places = [run.place | {"run": run.key} for run in runs]
            return runs_from_scores(places, split_shared_rows(self.read("scores")))
        path = self.tables_folder / self.table_files[name]
        if not path.is_file():
            raise UserError(f"{path} is missing. Copy all of a study's tables, or run snakemake again.")
        if path.suffix == ".parquet":
            return with_methods(pl.read_parquet(path, glob=False))
        text_types = dict.fromkeys(TEXT_COLUMNS, pl.String)
        table = pl.read_csv(path, schema_overrides=text_types, infer_schema_length=None, glob=False)
        table = with_methods(table)
        return merge_shared_rows(table) if repeats_shared_runs(name, table.columns) else table

    @contextmanager
    def as_one_folder(self) -> Iterator[Path]:
        """Yield a folder that has all the tables and their manifest, for code that reads the files."""
        yield self.tables_folder


def _find_tables(path: Path) -> Path:
    """Return the folder that has a study's tables: the path's `tables`, or else the path itself."""
    if (path / "tables" / MANIFEST).is_file():
        return path / "tables"
    if (path / MANIFEST).is_file() and read_manifest(path).get("stage") == "aggregate":
        return path
    raise UserError(
        f"{path} has no tables/{MANIFEST}. Name the folder of a study whose tables have been made, such as "
        "results/demo."
    )
