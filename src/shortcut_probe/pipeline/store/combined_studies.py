"""Reading several studies as one.

Each table is the studies' tables one under the other, with a first column `study`. The result has the form
of one study with more experiments, so the code that draws a study can draw it too.
"""

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

import polars as pl

from shortcut_probe.errors import UserError, listed
from shortcut_probe.files import write_json
from shortcut_probe.pipeline.store.manifest import FORMAT_VERSION, MANIFEST
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, place_of_run
from shortcut_probe.pipeline.store.pooled_seeds import pooled_experiments, with_pooled_seeds
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_folder import PAGE_TEXT, STUDY, StudyFolder
from shortcut_probe.pipeline.store.study_tables import (
    ALSO_IN,
    differing_settings,
    merge_shared_rows,
    setting_text,
    split_shared_rows,
)

# These tables mean the same under every analysis, although their columns differ.
COMMON_TABLES = ("runs", "losses")
MAY_DIFFER = (STUDY, "seconds")  # between two studies' rows for one run, which each may have trained
RUN_KEYS = "run keys"  # a working column, with the keys of the runs that a row comes from


def open_studies(paths: Sequence[Path]) -> "StudyFolder | CombinedStudies":
    """Open the tables of one study, or those of several as one. A study that is named twice counts once."""
    if not paths:
        raise UserError("Name the folder of at least one study, such as results/demo.")
    folders = list({folder.tables_folder.resolve(): folder for folder in map(StudyFolder, paths)}.values())
    if len(folders) > 1:
        return CombinedStudies([folder.tables_folder for folder in folders])
    (folder,) = folders
    return CombinedStudies(folder.parts, whole=folder) if folder.parts else folder


class CombinedStudies:
    """The tables of the studies at these paths, with the same methods as a `StudyFolder`.

    An experiment whose name several studies use is renamed, as in "demo/main". That does not happen if they
    are the parts of the study `whole`, in which one part may add seeds to another's experiment. The tables
    that `whole` stores itself were made from all its parts, and take the place of theirs.
    """

    def __init__(self, paths: Sequence[Path], whole: StudyFolder | None = None) -> None:
        studies = [open_studies([path]) for path in paths]
        folders = [StudyFolder(path).folder for path in paths]
        self.studies = dict(zip(_distinct_names(folders), studies, strict=True))
        self.whole = whole
        self.analyses: list[str] = list(dict.fromkeys(name for study in studies for name in study.analyses))
        self.table_files: dict[str, str] = {}
        for study in [*studies, whole] if whole else studies:
            self.table_files |= study.table_files
        self._experiment_names = {} if whole else self._rename_shared_experiments()
        runs = [planned for study in studies for _, planned in study.cached_runs()]
        self._settings = differing_settings([run.get("settings", {}) for run in runs])
        # The columns that say which of an experiment's runs a row comes from.
        places = dict.fromkeys(key for run in runs for key in place_of_run(run))
        self._place = [key for key in (*places, "natural") if key not in (STUDY, "experiment")]

    def _rename_shared_experiments(self) -> dict[str, dict[str, str]]:
        """Return, for each study, the new names of those experiments whose name another study has too."""
        experiments = {
            name: {planned["experiment"] for _, planned in study.cached_runs()}
            for name, study in self.studies.items()
        }
        uses = Counter(experiment for names in experiments.values() for experiment in names)
        return {
            name: {experiment: f"{name}/{experiment}" for experiment in names if uses[experiment] > 1}
            for name, names in experiments.items()
        }

    def cached_runs(self) -> list[tuple[Path, PlannedRun]]:
        """Return each planned run, under its names in the combined tables, with its own study's cache."""
        runs = []
        for name, study in self.studies.items():
            new_names = self._experiment_names.get(name, {})
            for cache, planned in study.cached_runs():
                experiment = new_names.get(planned["experiment"], planned["experiment"])
                runs.append((cache, planned | {STUDY: name, "experiment": experiment}))
        return runs

    def table_names(self) -> list[str]:
        """Return the names of the tables that `read` can return."""
        return [name for name in self.table_files if self._has_one_form(name)]

    def has_table(self, name: str) -> bool:
        """Return whether any of the studies has a table."""
        return name == "runs" or name in self.table_files

    def read(self, name: str) -> pl.DataFrame:
        """Return the rows of every study that has this table. A run that they share is listed once."""
        if self.whole and name in self.whole.table_files:
            return self.whole.read(name)
        if not self._has_one_form(name):
            raise UserError(
                f"'{name}' has other columns under each of these analyses: {listed(self.analyses)}. Load "
                "only the studies of one analysis to read it."
            )
        tables = {study: self.studies[study].read(name) for study in self._studies_with(name)}
        lists_runs_once = any(ALSO_IN in table for table in tables.values())
        parts = []
        for study, table in tables.items():
            rows = split_shared_rows(table)
            if lists_runs_once:
                rows = _with_run_keys(rows, self.studies[study], ["experiment", *self._place])
            if name == "runs":
                rows = _with_settings(rows, self.studies[study], self._settings)
            if "experiment" in rows:
                new_names = self._experiment_names.get(study, {})
                rows = rows.with_columns(pl.col("experiment").replace(new_names))
            parts.append(rows.with_columns(pl.lit(study).alias(STUDY)))
        combined = stack_tables(parts)
        headings = [column for column in (STUDY, "experiment", *self._place) if column in combined]
        if name == "runs":
            headings += self._settings
            combined = _fill_shared_runs(combined, self._place)
        combined = combined.select(*headings, pl.exclude(headings))
        return _merge_shared_runs(combined).drop(RUN_KEYS) if lists_runs_once else combined

    @contextmanager
    def as_one_folder(self) -> Iterator[Path]:
        """Yield a temporary folder that has all the tables and their manifest, as if of one study.

        Experiments that only add seeds to each other are one experiment there.
        """
        if len(self.analyses) > 1:
            raise UserError(
                f"These studies have different analyses ({listed(self.analyses)}), and each analysis has its "
                "own figures. Name only the studies of one analysis."
            )
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            runs = [planned for _, planned in self.cached_runs()]
            pooled = pooled_experiments(runs)
            for name, file in (self.table_files | {"runs": "runs.csv"}).items():
                write_stored_table(with_pooled_seeds(self.read(name), pooled), folder / file)
            if self.whole and PAGE_TEXT in self.whole.files:
                shutil.copy(self.whole.tables_folder / PAGE_TEXT, folder)
            files = sorted(path.name for path in folder.iterdir())
            write_tables_manifest(folder, self.analyses[0], files, runs=runs)
            yield folder

    def _studies_with(self, table: str) -> list[str]:
        """Return the names of the studies that have a table."""
        return [name for name, study in self.studies.items() if study.has_table(table)]

    def _has_one_form(self, table: str) -> bool:
        """Return whether a table's columns agree between analyses, though one may have further columns."""
        studies = [self.studies[name] for name in self._studies_with(table)]
        for one, other in combinations(studies, 2):
            if one.analyses != other.analyses and table not in COMMON_TABLES:
                measures = [set(study.read(table).columns) - set(self._place) for study in (one, other)]
                fewer, more = sorted(measures, key=len)
                if not fewer <= more:
                    return False
        return True


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    """Name each study by its folder, and by as many folders above that as tell it from the others.

    A name has no spaces, because they separate the experiments in the column `also_in`.
    """
    paths = [folder.resolve().parts for folder in folders]
    names = []
    for parts in paths:
        depth = 1
        while depth < len(parts) and sum(other[-depth:] == parts[-depth:] for other in paths) > 1:
            depth += 1
        names.append(Path(*parts[-depth:]).as_posix().replace(" ", "_"))
    if len(set(names)) < len(names):
        raise UserError(
            f"These studies cannot be told apart by their folders: {listed(names)}. Copy one away."
        )
    return names


def _with_run_keys(
    rows: pl.DataFrame, study: StudyFolder | CombinedStudies, place: list[str]
) -> pl.DataFrame:
    """Add the column RUN_KEYS to rows of a study, so that other runs' equal numbers are not taken for theirs.

    For example, runs with different learning rates all have the same scores at step 0.
    """
    runs = split_shared_rows(study.read("runs"))
    place = [name for name in place if name in rows and name in runs]
    keys = runs.group_by(place).agg(
        pl.col("run").cast(pl.String).unique().sort().str.join(" ").alias(RUN_KEYS)
    )
    keys = keys.cast({name: rows.schema[name] for name in place}, strict=False)
    return rows.join(keys, place, "left", nulls_equal=True, maintain_order="left")


def _with_settings(runs: pl.DataFrame, study: StudyFolder | CombinedStudies, keys: list[str]) -> pl.DataFrame:
    """Add a column to a study's runs for each of these settings that it has none for.

    The study's own runs do not differ in such a setting, but it may apply to only some of them.
    """
    keys = [key for key in keys if key not in runs]
    if not keys:
        return runs
    # A refit of the head has its baseline's key, so the method is needed too.
    settings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for cache, planned in study.cached_runs():
        run = StoredRun(cache, planned)
        texts = {key: setting_text(value) for key, value in run.planned_settings.items()}
        settings[run.key, run.place["method"]] |= texts
    rows = [settings[run] for run in runs.select("run", "method").iter_rows()]
    columns = pl.DataFrame(
        {key: [row.get(key) for row in rows] for key in keys}, dict.fromkeys(keys, pl.String)
    )
    # The columns get the types that they would have if they had been read from runs.csv.
    typed = pl.read_csv(columns.with_row_index().write_csv().encode(), infer_schema_length=None)
    return runs.hstack(typed.select(keys))


def _fill_shared_runs(runs: pl.DataFrame, place: list[str]) -> pl.DataFrame:
    """Give a run the same values in each study that has it, if no two of those values contradict each other.

    One study may know more of the run, such as its accuracy on a further set, or its unbiased baseline's.
    """
    same_run = ["run", *(name for name in place if name in runs)]
    values = pl.exclude(*same_run, *MAY_DIFFER, "experiment")
    has_one_value = pl.all_horizontal(values.drop_nulls().n_unique().over(same_run) <= 1)
    is_shared = pl.col("run").is_not_null() & has_one_value
    known = values.drop_nulls().first().over(same_run)
    return runs.with_columns(pl.when(is_shared).then(known).otherwise(values))


def _merge_shared_runs(rows: pl.DataFrame) -> pl.DataFrame:
    """List a run that several studies share under the first of them. `also_in` gets the other experiments."""
    may_differ = [name for name in MAY_DIFFER if name in rows]
    values = [name for name in rows.columns if name not in (*may_differ, "experiment")]
    rows = rows.with_columns(pl.first(*may_differ).over(values))
    return merge_shared_rows(rows.unique(maintain_order=True))


def stack_tables(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Put tables that were read from files one under the other. A column that one lacks is null there.

    A CSV file's empty column is read as text, which must not turn the other tables' numbers into text.
    """
    filled = {column.name for table in tables for column in table if column.count()}
    parts = []
    for table in tables:
        empty = [column.name for column in table if column.name in filled and not column.count()]
        parts.append(table.with_columns(pl.Series(name, [None] * len(table), pl.Null) for name in empty))
    return pl.concat(parts, how="diagonal_relaxed")


def write_stored_table(table: pl.DataFrame, path: Path) -> None:
    """Write rows that were read from stored tables. They are rounded and escaped already."""
    if path.suffix == ".parquet":
        table.write_parquet(path)
    else:
        table.write_csv(path)


def write_tables_manifest(
    folder: Path, analysis: str, files: Sequence[str], **settings: Sequence[object]
) -> None:
    """Make a folder of tables into a study. `settings` has either its planned `runs` or its `parts`."""
    stored = {"analysis": analysis, "files": list(files), **settings}
    write_json(
        folder / MANIFEST, {"format_version": FORMAT_VERSION, "stage": "aggregate", "settings": stored}
    )
