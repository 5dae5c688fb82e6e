"""Everything that opens what earlier releases stored.

Users keep their caches, audits and repairs across upgrades, so every release must open all of them. The rest
of the package knows only today's files, and calls a function here to bring an older file up to date. These
functions work on plain JSON, tables and paths, so that any layer may call them.

Every format is still at version 1, but the releases have added keys and files within it. So the sections
below go by the last release that wrote the older form: 77fc7e8, then 51b6b22, then c00e3cf. A function that
needs code from a higher layer is given a callback. `tests/released` holds real files of those releases.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json

if TYPE_CHECKING:
    import polars as pl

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


def upgraded_page_text(text: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a study's report.json. The pages of 77fc7e8 always began with the claims."""
    return {"claims_first": True} | text


# The roles of a run's probing jobs, from before a role named its measure.
RENAMED_ROLES = {"probe": "probe:snapshots", "untuned_probe": "probe:untuned"}


def predates_table(path: Path) -> bool:
    """Return whether a study's table is missing because 77fc7e8 did not write it yet."""
    return path.name == "groups.csv" and not path.exists()


# Format 1, as 51b6b22 and earlier releases wrote it.


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a job's manifest with the keys that these releases did not write.

    A job with no finishing time counts as older than every job that has one.
    """
    return {"finished": 0, "attempt": 1, "allowed_mb": None} | manifest


def repeats_shared_runs(name: str, columns: Iterable[str]) -> bool:
    """Return whether a study's table lists a run once for each experiment that shares it.

    Today's tables list it once, and name the other experiments in the column `also_in`.
    """
    return name in ("runs", "scores", "layers", "dynamics") and "also_in" not in columns


def released_project_files() -> dict[str, list[str]]:
    """Return the SHA-256 hashes of each file that `init` wrote before it kept a record of its files."""
    return dict(read_json(Path(__file__).with_name("released_projects.json")))


# These releases left files with such endings out of a local model's key, although a tokenizer may read them.
UNHASHED_SUFFIXES = (".codes", ".spm", ".tokenizer")
Settings = dict[str, Any]  # of a job, as its manifest holds them


@dataclass(frozen=True)
class UnrecordedJobs:
    """The cached jobs from before a user's models, sources and cues were looked up by their content.

    Such a job's key was made from names and files, and `cache/identities` has no record of it. If the user's
    model, source or cue is still the same, a method here returns what stood for it in that key. A study then
    goes on using the old key, and nothing is trained again. Otherwise the method returns None.
    """

    cache: Path
    recorded: list[Settings]  # the identities that are known by their content, and so need no search

    def model(
        self, folder: Path, hashes: dict[str, str], is_tokenizer_file: Callable[[str], bool]
    ) -> Settings | None:
        """Find the model in `folder`. `hashes` has the hash of each file that is loaded from it today.

        The old key may name stray files too. It may also lack one of the tokenizer's, which counts as
        unchanged if it is older than the job.
        """
        for job_folder, settings in self._jobs("fetch_model"):
            old_hashes = settings.get("files")
            if not old_hashes or settings in self.recorded:
                continue
            fetched_at = (job_folder / "manifest.json").stat().st_mtime
            differing = [name for name in hashes if old_hashes.get(name) != hashes[name]]
            were_only_left_out = all(
                name not in old_hashes
                and name.endswith(UNHASHED_SUFFIXES)
                and (folder / name).stat().st_mtime < fetched_at
                for name in differing
            )
            has_lost_a_file = any(is_tokenizer_file(name) and name not in hashes for name in old_hashes)
            if were_only_left_out and not has_lost_a_file:
                return settings
        return None

    def source(self, has_same_rows: Callable[[Path], bool]) -> Settings | None:
        """Find a user's source. `has_same_rows` is given the folder of a job that fetched one."""
        for folder, settings in self._jobs("fetch_data"):
            is_users = "options" in settings  # a built-in source had none
            has_rows = (folder / "rows.parquet").exists()
            if is_users and has_rows and settings not in self.recorded and has_same_rows(folder):
                return settings
        return None

    def cue(self, source_key: str, gives_same_sets: Callable[[Path, Settings], bool]) -> Settings | None:
        """Find a user's cue on one source. Each data set that was drawn with it must be the same today.

        `gives_same_sets` is given the folder and the settings of each `dataset` job.
        """
        jobs_by_cue = defaultdict(list)
        for folder, settings in self._jobs("dataset"):
            cue = settings["shortcut"]
            is_users = "code" in cue  # a built-in shortcut had none
            has_rows = (folder / "rows.parquet").exists()
            if is_users and has_rows and settings["source"] == source_key and cue not in self.recorded:
                jobs_by_cue[str(cue)].append((folder, settings))
        for jobs in jobs_by_cue.values():
            with suppress(UserError):  # today's cue cannot draw these sets, so it is another cue
                if all(gives_same_sets(folder, settings) for folder, settings in jobs):
                    _, settings = jobs[0]
                    return dict(settings["shortcut"])
        return None

    def _jobs(self, stage: str) -> Iterator[tuple[Path, Settings]]:
        """Yield the folder and the settings of each finished job. A user's copy of one has another name."""
        for folder in sorted((self.cache / stage).glob("*")):
            manifest = _read_result(folder / "manifest.json", required_key="settings")
            if manifest.get("key") == folder.name:
                yield folder, manifest["settings"]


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


# Format 1, as c00e3cf and earlier releases wrote it.


def has_sound_snapshots(manifest: dict[str, Any], starts_in_bf16: Callable[[], bool]) -> bool:
    """Return whether a cached run's early snapshots can be kept, though it did not read them in fp32.

    These releases read every snapshot in the precision of training. That lost nothing if the hardware had no
    bf16, or if the pretrained weights were not stored in bf16. See `pipeline/early_snapshots.py`.
    """
    try:
        return manifest["precision"] == "fp32" or not starts_in_bf16()
    except UserError:  # the model has to be fetched again, which the new run's check will say
        return False


def upgraded_planned_run(run: dict[str, Any]) -> dict[str, Any]:
    """Return a run from a study's manifest with today's roles, and with its method.

    A separability study did not name the method.
    """
    jobs = {RENAMED_ROLES.get(role, role): job for role, job in run["jobs"].items()}
    method = run.get("method", "baseline" if "run" in jobs else "external")
    return run | {"method": method, "jobs": jobs}


def with_methods(table: "pl.DataFrame") -> "pl.DataFrame":
    """Return a study's tidy table with the column `method`, which those of a separability study lacked.

    Its runs were plain fine-tuning, or checkpoints that were trained elsewhere and have no seed.
    """
    import polars as pl

    if "method" in table or "selection" not in table or "seed" not in table:
        return table
    method = pl.when(pl.col("seed").is_null()).then(pl.lit("external")).otherwise(pl.lit("baseline"))
    return table.clone().insert_column(table.get_column_index("seed"), method.alias("method"))


def with_later_measures(runs: "pl.DataFrame") -> "pl.DataFrame":
    """Return the runs of a study with a cue, with an empty column for each measure that was added since."""
    import polars as pl

    names = ["ls", "mean_cosine", "mean_cosine_unbiased", "model_weights"]
    names += ["cdre_crossed_random", "cdre_crossed_unbiased", "cdre_applied_random", "cdre_applied_unbiased"]
    return runs.with_columns(pl.lit(None, pl.Float64).alias(name) for name in names if name not in runs)


def runs_from_scores(places: list[dict[str, Any]], scores: "pl.DataFrame") -> "pl.DataFrame":
    """Return the table of runs that a separability study did not store, with a row for each run.

    `places` has each planned run's place, and its key under "run". `scores` lists a run once for each of its
    experiments. Each evaluation set gets two columns: the accuracy, and the cross-validated separability.
    """
    import polars as pl

    scores = scores.cast({"seed": pl.Int64, "fraction": pl.Float64})
    run_columns = ["experiment", "source", "model", "selection", "fraction", "method", "seed"]
    schema = {name: scores.schema[name] for name in run_columns} | {"run": pl.String}
    keys = pl.DataFrame(places, schema)
    rows = keys.join(scores, run_columns, nulls_equal=True, maintain_order="left_right")
    # A run that several experiments share is listed once, under the first of them.
    others = pl.col("experiment").unique(maintain_order=True).slice(1).str.join(" ").replace("", None)
    rows = rows.with_columns(pl.first("experiment").over("run"), also_in=others.over("run"))
    runs = rows.pivot(
        "set",
        index=[*keys.columns, "train_rows", "also_in"],
        values=["accuracy", "cross_validated"],
        aggregate_function="first",
    )
    return runs.select(pl.exclude("also_in"), "also_in")
