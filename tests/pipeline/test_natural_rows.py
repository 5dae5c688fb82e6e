"""Rows as they come: a source's `probe` and `pool` files, and the sets of a run at the natural ratio.

The stages are run on files, and what they store is compared with plain Python on those files.
"""

import random
from itertools import count
from pathlib import Path

import polars as pl
import pytest
from support.studies import pairs, run_in_process, small_config

from shortcut_probe.data.sources import NLI
from shortcut_probe.errors import UserError
from shortcut_probe.files import Fingerprints
from shortcut_probe.pipeline.config.own import OwnSource
from shortcut_probe.pipeline.job import Context, Job
from shortcut_probe.pipeline.keys.own_content import source_hash
from shortcut_probe.pipeline.registry import VIEWS
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import read_manifest

LABELS = ["problem", "question"]
CARD = {"name": "card", "version": 1, "options": {"regex": "(?i)card", "label": "question"}}
CAPITALS = {"name": "capitalization", "version": 1, "options": {}}
SIZES = {"train": None, "eval": None, "track": 8, "probe": 20, "pool": 0}
MEASURED = ["probe_crossed", "probe_applied", *VIEWS, *(f"tracked_{view}" for view in VIEWS)]


def tickets(name, agreeing, conflicting):
    """Return shuffled tickets, with so many of each label in which "card" agrees and conflicts with it."""
    rows = []
    for label in LABELS:
        for index in range(agreeing + conflicting):
            has_card = (label == "question") == (index < agreeing)
            rows.append((f"my {'card' if has_card else 'app'} {name} {len(rows)}", label))
    random.Random(0).shuffle(rows)
    return pl.DataFrame(rows, ["text", "label"], orient="row")


TRAIN = tickets("train", 180, 20)
FAIR = tickets("fair", 30, 30)
DEV = tickets("dev", 40, 12)
SPARE = tickets("spare", 15, 15)


def plain(texts):
    """Return the texts without their letter case and spacing."""
    return {" ".join(text.lower().split()) for text in texts}


def sets_in(job):
    """Return the rows that a job has stored, by set."""
    return {name: rows for (name,), rows in read_rows(job.path("")).group_by("set")}


def facts_of(job):
    return read_manifest(job.path(""))


class Stages:
    """Runs the stages that choose rows, each job in a new folder."""

    def __init__(self, folder):
        self.folder = folder
        self.numbers = count()

    def run(self, stage, settings, inputs=None, **context):
        key = f"job-{next(self.numbers)}"
        folders = {role: job.folder for role, job in (inputs or {}).items()}
        job = Job(stage, key, str(self.folder / "cache" / stage / key), settings, folders, Context(**context))
        run_job(job)
        return job

    def write(self, table):
        path = self.folder / f"file-{next(self.numbers)}.csv"
        table.write_csv(path)
        return str(path)

    def fetch(self, **keys):
        """Fetch a user's source. A table among its keys is written to a file first."""
        values = {key: self.write(v) if isinstance(v, pl.DataFrame) else v for key, v in keys.items()}
        source = OwnSource(**values)
        content = source_hash("tickets", source)
        return self.run("fetch_data", {"source": "tickets"}, source=source.model_dump(), content=content)

    def fetch_built_in(self, name, **tables):
        """Fetch a built-in source, with these tables as its splits."""
        paths = {split: self.write(table) for split, table in tables.items()}
        files = {split: Fingerprints(self.folder / "hashes.json").of(Path(p)) for split, p in paths.items()}
        return self.run("fetch_data", {"source": name, "files": files}, paths=paths or None)

    def training_set(self, source, **settings):
        usual = {"rows": None, "labels": LABELS, "selection": "all", "fraction": 1, "seed": 0}
        return self.run("training_set", usual | settings, {"source": source})

    def dataset(self, source, ratio="natural", trained=None, shortcut=CARD, labels=LABELS, **sizes):
        """Run a `dataset` job. A natural one gets a training set of its size, unless one is given."""
        sizes = SIZES | sizes
        inputs = {"source": source}
        if ratio == "natural":
            inputs["source_trained"] = trained or self.training_set(
                source, rows=sizes["train"], labels=labels
            )
        settings = {"labels": labels, "shortcut": shortcut, "ratio": ratio, "seed": 0, "sizes": sizes}
        return self.run("dataset", settings | {"edits": True}, inputs)


@pytest.fixture
def stages(tmp_path):
    return Stages(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"validation": DEV},
        {"validation": DEV, "probe": FAIR},
        {"validation": FAIR, "probe": FAIR},
        {"validation": DEV, "probe": FAIR, "pool": SPARE},
    ],
)
def test_natural_training_keeps_every_row_and_records_its_ratio(stages, files):
    train = pl.concat([TRAIN, TRAIN.head(7)])
    source = stages.fetch(train=train, **files)
    trained = stages.training_set(source)
    pool_sizes = {"pool": 20, "validation": 20} if "pool" in files else {}
    job = stages.dataset(source, trained=trained, **pool_sizes)
    sets = sets_in(job)

    baseline_rows = sets_in(trained)["train"]
    assert sets["train"].select(baseline_rows.columns).equals(baseline_rows)
    assert sorted(sets["train"]["text"]) == sorted(train["text"])
    agreeing = sum(("card" in text) == (label == "question") for text, label in train.rows())
    assert facts_of(job)["ratio"] == agreeing / 407
    assert facts_of(job)["rows"]["train"] == 407
    groups = [
        f"{label}/{int('card' in text)}" for text, label in sets["train"].select("text", "label").rows()
    ]
    assert sets["train"]["group"].to_list() == groups

    assert set(sets["probe_crossed"]["text"]) <= set(files.get("probe", DEV)["text"])
    assert sets["probe_crossed"]["group"].value_counts()["count"].to_list() == [5] * 4
    assert {text for view in VIEWS for text in sets[view]["text"]} <= set(files["validation"]["text"])
    for name in ("repair", "validation") if pool_sizes else ():
        assert len(set(sets[name]["text"]) & set(SPARE["text"])) == 20


def test_a_cue_in_a_column_is_found_in_natural_rows(stages):
    channel = pl.when(pl.col("text").str.contains("card")).then(pl.lit("chat")).otherwise(pl.lit("mail"))
    source = stages.fetch(
        train=TRAIN.with_columns(channel=channel), validation=FAIR.with_columns(channel=channel)
    )
    cue = CARD | {"options": {"column": "channel", "value": "chat", "label": "question"}}
    assert facts_of(stages.dataset(source, shortcut=cue))["ratio"] == 0.9


def test_a_cue_that_says_nothing_has_the_ratio_of_one_half(stages):
    source = stages.fetch(train=FAIR, validation=DEV)
    assert facts_of(stages.dataset(source))["ratio"] == 0.5


def test_a_cue_that_is_written_in_leaves_natural_rows_unedited(stages):
    job = stages.dataset(stages.fetch(train=TRAIN, validation=DEV), shortcut=CAPITALS)
    sets = sets_in(job)
    texts = sets["train"]["text"].to_list()
    assert (sorted(texts), facts_of(job)["ratio"]) == (sorted(TRAIN["text"]), 0)
    assert sets["train_forms"]["text"].to_list() == [text.upper() for text in texts] + texts


def test_a_built_in_cue_that_the_source_has_gets_its_real_ratio(stages):
    shouted = pl.when(pl.col("text").str.contains("app")).then(pl.col("text").str.to_uppercase())
    source = stages.fetch(train=TRAIN.with_columns(text=shouted.otherwise("text")), validation=DEV)
    job = stages.dataset(source, shortcut=CAPITALS | {"options": {"remove_first": True}}, pool=20)
    sets = sets_in(job)
    agreeing = [
        text.isupper() == (label == 0) for text, label in sets["train"].select("text", "label").rows()
    ]
    assert facts_of(job)["ratio"] == sum(agreeing) / 380 > 0.8
    assert not plain(sets["train"]["text"]) & plain(sets["pool_crossed"]["text"])


@pytest.mark.parametrize("shortcut", [CARD, CAPITALS])
def test_what_is_measured_does_not_depend_on_training(stages, shortcut):
    """Runs share their extractions by a key that holds no size of the training, pool or validation rows."""
    respelt = TRAIN.head(40).with_columns(pl.col("text").str.to_titlecase())
    source = stages.fetch(train=TRAIN, validation=pl.concat([respelt, DEV]))
    first = sets_in(stages.dataset(source, shortcut=shortcut))
    few = stages.training_set(source, fraction=0.1)
    for changes in ({"train": 50}, {"train": 50, "pool": 20}, {"validation": 24}, {"trained": few}):
        other = sets_in(stages.dataset(source, shortcut=shortcut, **changes))
        assert [name for name in MEASURED if not first[name].equals(other[name])] == []


def test_a_training_text_in_another_spelling_is_not_measured_and_an_exact_one_is_not_trained_on(stages):
    respelt = TRAIN[:60].with_columns(pl.col("text").str.to_uppercase().str.replace(" ", "  "))
    held_out = pl.concat([respelt, TRAIN[60:70], DEV])
    source = stages.fetch(train=TRAIN, validation=held_out, probe=held_out, pool=pl.concat([respelt, SPARE]))
    sets = sets_in(stages.dataset(source, shortcut=CAPITALS, probe=100, pool=60))
    assert set(sets["train"]["text"]) == set(TRAIN["text"]) - set(TRAIN[60:70]["text"])
    assert plain(sets["clean"]["text"]) == plain([*DEV["text"], *TRAIN[60:70]["text"]])
    assert plain(sets["probe_crossed"]["text"]) <= plain(sets["clean"]["text"])
    assert plain(sets["pool_crossed"]["text"]) == plain(SPARE["text"])


def test_a_built_in_source_is_not_scored_on_a_row_that_its_train_split_repeats(stages):
    train = pairs(300, 0)
    validation = pl.concat([train.head(50), pairs(200, 1)])
    source = stages.fetch_built_in("mnli", train=train, validation_matched=validation)
    trained = stages.training_set(stages.fetch_built_in("mnli", train=train), labels=list(NLI))
    overlap = {"name": "lexical_overlap", "version": 1, "options": {}}
    sets = sets_in(stages.dataset(source, trained=trained, shortcut=overlap, labels=list(NLI)))
    assert sorted(sets["train"].select("text", "label").rows()) == sorted(train.drop("hypothesis").rows())
    assert not {text for name in MEASURED for text in sets[name]["text"]} & set(train["premise"])


def test_with_all_rows_the_pool_and_validation_rows_leave_training(stages):
    train = pl.concat([TRAIN, TRAIN.with_columns(pl.col("text").str.to_titlecase())])
    source = stages.fetch(train=train, validation=DEV)
    job = stages.dataset(source, pool=20, validation=24)
    sets = sets_in(job)
    pool, validation = (plain(sets[name]["text"]) for name in ("repair", "validation"))
    assert (len(pool), len(validation), len(sets["train"])) == (20, 24, 800 - 2 * 44)
    assert plain(sets["train"]["text"]) == plain(TRAIN["text"]) - pool - validation
    assert facts_of(job)["ratio"] == (360 - 22) / (400 - 44)

    half = stages.training_set(source, fraction=0.5)
    for changes in ({"trained": half, "validation": 24}, {"validation": 0}, {"probe": 24}):
        assert sets_in(stages.dataset(source, pool=20, **changes))["pool_crossed"].equals(
            sets["pool_crossed"]
        )


def test_a_number_of_training_rows_stays_whole(stages):
    source = stages.fetch(train=pl.concat([TRAIN, TRAIN]), validation=DEV)
    trained = stages.training_set(source, rows=150)
    sets = sets_in(stages.dataset(source, trained=trained, train=150, pool=20, validation=20))
    assert sets["train"]["id"].equals(sets_in(trained)["train"]["id"])
    held_out = {*sets["repair"]["text"], *sets["validation"]["text"]}
    assert len(held_out - set(sets["train"]["text"])) == 40


def test_the_sizes_that_an_error_offers_fit(stages):
    source = stages.fetch(train=TRAIN, validation=DEV)
    with pytest.raises(UserError, match=r"for sizes.probe = 100: .* lower sizes.probe to 48, or .* `probe`"):
        stages.dataset(source, probe=100)
    assert len(sets_in(stages.dataset(source, probe=48))["probe_crossed"]) == 48

    with pytest.raises(
        UserError, match=r"sizes.pool and sizes.validation to 80 together, or .* as `pool` of"
    ):
        stages.dataset(source, pool=200, validation=200)
    assert len(sets_in(stages.dataset(source, pool=60, validation=20))["train"]) == 320


def test_an_error_offers_no_fix_that_cannot_work(stages):
    source = stages.fetch(train=TRAIN, validation=tickets("dev", 40, 4))
    with pytest.raises(UserError, match=r"You can name a file with more such rows as `probe`"):
        stages.dataset(source)
    source = stages.fetch(train=TRAIN, validation=DEV)
    with pytest.raises(UserError, match=r"You can lower sizes.train, or name a file"):
        stages.dataset(source, train=400, pool=20)
    with pytest.raises(UserError, match=r"You can name a file with more such rows as `pool`"):
        stages.dataset(source, train=400, pool=200)


def test_a_probe_file_of_training_texts_is_refused_and_not_replaced(stages):
    respelt = TRAIN.with_columns(pl.col("text").str.to_uppercase())
    with pytest.raises(UserError, match="usable rows of the `probe` file, one label and cue group has 0"):
        stages.dataset(stages.fetch(train=TRAIN, validation=DEV, probe=respelt))
    with pytest.raises(UserError, match=r"Every training row .* is also in another of its files"):
        stages.training_set(stages.fetch(train=TRAIN, validation=DEV, probe=TRAIN))


@pytest.mark.parametrize("train_size", [0, 100])
def test_a_numeric_ratio_takes_its_probe_and_pool_rows_from_their_files(stages, train_size):
    source = stages.fetch(train=pl.concat([FAIR, SPARE, TRAIN]), validation=DEV, probe=FAIR, pool=SPARE)
    sets = sets_in(stages.dataset(source, 0.6, train=train_size, probe=120, pool=40, validation=20))
    assert set(sets["probe_crossed"]["text"]) == set(FAIR["text"])
    assert sorted([*sets["repair"]["text"], *sets["validation"]["text"]]) == sorted(SPARE["text"])
    assert {text for view in VIEWS for text in sets[view]["text"]} <= set(DEV["text"])
    trained_on = sets["train"]["text"] if train_size else []
    assert len(set(trained_on) & set(TRAIN["text"])) == train_size
    notes = " ".join(facts_of(source)["notes"])
    assert "120 training rows are also probe rows" in notes
    assert "60 training rows are also pool rows" in notes


@pytest.mark.parametrize("shared", [["validation"], ["probe"], ["validation", "probe"]])
def test_texts_that_the_pool_shares_are_dealt_half_to_each_side(stages, shared):
    fair = pl.concat([FAIR.select("text", hypothesis=pl.lit(second), label="label") for second in "ab"])
    respelt = fair.with_columns(pl.col("text").str.to_uppercase())
    train = TRAIN.select("text", hypothesis=pl.lit("a"), label="label")
    source = stages.fetch(
        train=train, pool=respelt, text=["text", "hypothesis"], **dict.fromkeys(shared, fair)
    )
    rows = read_rows(source.path(""))
    pool = rows.filter(split="pool")["text"]
    assert (len(pool), len(plain(pool))) == (120, 60)
    for split in shared:
        assert plain(rows.filter(split=split)["text"]) == plain(FAIR["text"]) - plain(pool)
    assert "240 pool rows are also validation or probe rows" in " ".join(facts_of(source)["notes"])


def test_further_files_leave_the_share_that_is_set_aside_alone(stages):
    alone = read_rows(stages.fetch(train=TRAIN).path(""))
    rows = read_rows(stages.fetch(train=TRAIN, probe=FAIR, pool=SPARE).path(""))
    assert rows.head(400).equals(alone)
    assert dict(rows["split"].value_counts().rows()) == {
        "train": 320,
        "validation": 80,
        "probe": 120,
        "pool": 60,
    }


def test_each_split_can_be_a_part_of_one_file(stages):
    tables = {"train": TRAIN, "validation": DEV, "probe": FAIR, "pool": SPARE}
    path = stages.write(pl.concat(table.with_columns(split=pl.lit(name)) for name, table in tables.items()))
    parts = {f"{name}_part": name for name in ("validation", "probe", "pool")}
    rows = read_rows(stages.fetch(**dict.fromkeys(tables, path), part="train", **parts).path(""))
    for name, table in tables.items():
        assert rows.filter(split=name)["text"].equals(table["text"])


def test_a_challenge_set_leaves_out_the_pool(stages):
    task = stages.fetch(train=TRAIN, validation=DEV, probe=FAIR, pool=SPARE)
    challenge = stages.fetch(train=pl.concat([TRAIN.head(3), SPARE.head(5), FAIR]))
    settings = {"set": "hard", "suffixes": ["", ""], "rows": None}
    job = stages.run("evaluation_set", settings, {"source": challenge, "source_trained": task})
    assert set(sets_in(job)["hard"]["text"]) == set(FAIR["text"])
    assert facts_of(job)["notes"][-2:] == [
        "hard: 3 rows are also training rows, and not scored.",
        "hard: 5 rows are also pool rows, and not scored.",
    ]


def test_merged_classes_of_a_built_in_source(stages):
    splits = {"train": pairs(300, 0), "validation_matched": pairs(90, 1)}
    source = stages.fetch_built_in("mnli", **splits)
    merged = ["non-entailment", "entailment"]
    rows = sets_in(stages.training_set(source, labels=merged))["train"]
    expected = {premise: int(label == 0) for premise, _, label in splits["train"].rows()}
    assert dict(rows.select("text", "label").rows()) == expected
    balanced = sets_in(stages.training_set(source, labels=merged, selection="balanced"))["train"]
    assert balanced["label"].mean() == 0.5

    mapping = {"neutral": "non-entailment", "contradiction": "non-entailment"}
    settings = {
        "set": "m",
        "suffixes": ["", ""],
        "rows": None,
        "split": "validation_matched",
        "labels": mapping,
    }
    rows = sets_in(stages.run("evaluation_set", settings, {"source": source}))["m"]
    assert rows["label"].to_list() == [merged[label == 0] for label in splits["validation_matched"]["label"]]


def test_the_synthetic_source_is_trained_and_scored_on_its_own_splits(stages):
    source = stages.fetch_built_in("synthetic")
    trained = sets_in(stages.training_set(source, labels=["negative", "positive"]))["train"]
    settings = {"set": "s", "suffixes": ["", ""], "rows": None, "split": "validation"}
    scored = sets_in(stages.run("evaluation_set", settings, {"source": source}))["s"]
    assert (len(trained), len(scored), len({*trained["text"], *scored["text"]})) == (12000, 2000, 14000)


@pytest.mark.parametrize("size", [None, 200])
def test_validation_rows_of_a_training_set_share_no_text_with_it(stages, size):
    table = pairs(400, 0).with_columns(pl.col("label").replace_strict(range(3), NLI))
    source = stages.fetch(train=pl.concat([table, table]), validation=table.head(9))
    validation_sets = []
    for settings in ({}, {"selection": "balanced"}, {"fraction": 0.5}):
        settings |= {"rows": size, "labels": list(NLI)}
        without = sets_in(stages.training_set(source, **settings))["train"]
        sets = sets_in(stages.training_set(source, validation=30, **settings))
        validation = sets["validation"]
        validation_sets.append(validation)
        assert (len(validation), {*validation["group"], *sets["train"]["group"]}) == (30, {"all"})
        assert not set(validation["text"]) & set(sets["train"]["text"])
        if size:
            assert sets["train"].drop("group").equals(without)
        elif len(validation_sets) == 1:
            assert set(sets["train"]["text"]) == set(without["text"]) - set(validation["text"])
    assert all(rows.equals(validation_sets[0]) for rows in validation_sets)


@pytest.mark.parametrize(
    ("size", "validation", "message"),
    [(390, 20, "leaves 10 rows with other texts"), (None, 400, "leaves none of the 400 training rows")],
)
def test_too_few_rows_for_validation(stages, size, validation, message):
    with pytest.raises(UserError, match=message):
        stages.training_set(stages.fetch(train=TRAIN, validation=DEV), rows=size, validation=validation)


def test_a_config_trains_every_method_on_all_rows_of_a_source_with_further_files(stages, tiny_model):
    fair = stages.write(FAIR)
    config = small_config(
        tiny_model("gpt2"),
        results_dir=stages.folder / "results",
        sources={"tickets": {"train": stages.write(TRAIN), "validation": fair, "probe": fair, "pool": fair}},
        source="tickets",
        cues={"card": CARD["options"]},
        shortcuts=["card"],
        ratios=["natural"],
        methods=["baseline", "cdre"],
        sizes={"train": "all", "probe": 20, "pool": 20},
    )
    plan = run_in_process(config, until="dataset")
    (dataset,) = plan.jobs("dataset")
    assert facts_of(dataset)["ratio"] == 0.9
    assert len(plan.jobs("finetune")) == 2
    for run in plan.jobs("finetune"):
        rows = read_rows(run.input("dataset")).filter(set="train")
        assert sorted(rows["text"]) == sorted(TRAIN["text"])
    sets = sets_in(dataset)
    assert not {text for name in MEASURED for text in sets[name]["text"]} & set(sets["pool_crossed"]["text"])
