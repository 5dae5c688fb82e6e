"""The `conflict` stage, on the rows that a study draws and on states and answers that the tests plant."""

import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shortcut_probe.auditing.locating.hard_rows import HardRows
from shortcut_probe.auditing.locating.location import locate
from shortcut_probe.cues.shortcuts import capitalization, speaker_prefix, user_shortcut
from shortcut_probe.effects.scored import Scored
from shortcut_probe.files import write_json
from shortcut_probe.models.predictor import Predictions
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.measures import conflict as stage
from shortcut_probe.pipeline.registry import METRICS, PREDICTIONS, ROWS, VIEWS
from shortcut_probe.pipeline.rows.cue_sets import Sizes, build_sets
from shortcut_probe.pipeline.settings import ConflictSettings
from shortcut_probe.pipeline.store.arrays import states_writer, write_table
from shortcut_probe.pipeline.store.manifest import FORMAT_VERSION, MANIFEST
from shortcut_probe.stats import share

TWO = ("negative", "positive")
THREE = ("negative", "positive", "mixed")
STEP = 7
KINDS = {
    "written": speaker_prefix,
    "capitals": capitalization,
    "chosen": partial(user_shortcut, spec="word:zebra", label="positive", edit=False),
}
both_kinds = pytest.mark.parametrize("kind", ["written", "chosen"])
two_and_three_classes = pytest.mark.parametrize("labels", [TWO, THREE])


def draw_sets(kind="written", labels=TWO, size=300, per_premise=None):
    """Return a study's sets. A word tells the label of most texts, and half of them have the word "zebra"."""
    rng = np.random.default_rng(0)
    count = 3 * size + 200
    numbers = np.arange(count)
    label_numbers = numbers % len(labels)
    hints = np.where(rng.random(count) < 0.6, label_numbers, rng.integers(len(labels), size=count))
    animals = rng.choice(["zebra", "horse"], count)
    texts = [f"a {labels[hints[n]]} {animals[n]} x{n}" for n in numbers]
    source = pl.DataFrame(
        {
            "id": [f"row:{n:05}" for n in numbers],
            "split": np.where(numbers < 100, "train", "validation"),
            "text": [f"premise {n // per_premise}" for n in numbers] if per_premise else texts,
            "text_pair": pl.Series(texts if per_premise else [None] * count, dtype=pl.String),
            "label": [labels[number] for number in label_numbers],
        }
    )
    sizes = Sizes(train=12, eval=size, track=8, probe=8, pool=0)
    return build_sets(source, labels, KINDS[kind], 0.5, 0, sizes)[0]


def views_of(sets):
    return sets.filter(pl.col("set").is_in(VIEWS))


def planted(rows, label=0.0, cue=0.0, seed=0):
    """Return noisy states [rows, 12], with the label and the cue along their own axes at these strengths."""
    states = np.random.default_rng(seed).normal(size=(len(rows), 12))
    states[np.arange(len(rows)), rows["label"].to_numpy()] += label
    states[:, -1] += cue * rows["cue"].to_numpy()
    return states.astype(np.float32)


def by_cue(rows):
    """Return the answers of a head that reads only the cue."""
    return rows["cue"].to_numpy().clip(0)


def honest(rows):
    return rows["label"].to_numpy()


@dataclass
class Result:
    facts: dict
    metrics: pl.DataFrame

    def __getitem__(self, metric):
        return self.metrics.filter(pl.col("layer").is_null(), metric=metric)["value"].item()


@pytest.fixture
def run(tmp_path):
    """Return a function that stores a job's inputs as the earlier stages do, and runs the stage."""

    def run_stage(sets, layers, answers, outputs=TWO, task_labels=None, refit=None, **changes):
        roles = ["states", "dataset"] if refit is None else ["states", "dataset", "refit"]
        for name in [*roles, "conflict"]:
            (tmp_path / name).mkdir(exist_ok=True)
        write_table(tmp_path / "dataset" / ROWS, sets)
        rows = views_of(sets).drop("text", "text_pair")
        with states_writer(tmp_path / "states", STEP) as append:
            append(np.stack(layers, axis=1)[::-1])  # backwards, so that only `state_row` finds them
        rows = rows.with_columns(step=STEP, state_row=np.arange(len(rows))[::-1])
        for role, given in {"states": answers, "refit": refit}.items():
            if given is not None:
                logits = np.eye(len(outputs), dtype=np.float32)[given]
                write_table(tmp_path / role / PREDICTIONS, rows.with_columns(logits=logits, prediction=given))
        manifest = {"format_version": FORMAT_VERSION, "stage": "extract_final", "labels": outputs}
        manifest |= {"settings": {}, "commits": [], "notes": []}
        if task_labels:
            manifest["task_labels"] = task_labels
        write_json(tmp_path / "states" / MANIFEST, manifest)

        settings = {"C": 1.0, "standardize": True, "folds": 5, "seed": 0, "has_head": True} | changes
        inputs = {role: str(tmp_path / role) for role in roles}
        job = Job("conflict", "key", str(tmp_path / "conflict"), settings, inputs)
        facts = stage.conflict(job, ConflictSettings(**settings))
        write_json(job.path(MANIFEST), facts)  # they must be values that JSON can hold
        return Result(facts, pl.read_parquet(job.path(METRICS)))

    return run_stage


@pytest.fixture
def folds_used(monkeypatch):
    """Return a list that gets the folds of each probe that the stage fits."""
    used = []
    fit = stage.cross_validated_hits

    def recording(design, labels, fold_of, C):
        used.append(fold_of)
        return fit(design, labels, fold_of, C)

    monkeypatch.setattr(stage, "cross_validated_hits", recording)
    return used


@both_kinds
@two_and_three_classes
def test_a_head_that_reads_the_cue_over_sound_states_is_at_fault(run, kind, labels):
    sets = draw_sets(kind, labels)
    rows = views_of(sets)
    result = run(sets, [planted(rows, label=6, cue=6)], by_cue(rows), labels)
    assert result["ls"] > 0.97
    assert result["ls_shuffled"] == pytest.approx(1 / len(labels), abs=0.09)
    assert result.facts["fault"] == result.facts["location"]["place"] == "the head"
    assert result.facts["rows"] == 300


@both_kinds
@two_and_three_classes
def test_states_that_hold_only_the_cue_give_chance_and_blame_the_encoder(run, kind, labels):
    sets = draw_sets(kind, labels)
    rows = views_of(sets)
    states = planted(rows, cue=10)
    result = run(sets, [states], by_cue(rows), labels)
    assert result["ls"] == pytest.approx(1 / len(labels), abs=0.09)
    assert result.facts["fault"] == "the encoder"

    # A probe of the conflicting view alone would take the cue for knowledge of the label.
    conflicts = (rows["set"] == "conflicting").to_numpy()
    fooled = cross_val_predict(LogisticRegression(), states[conflicts], honest(rows)[conflicts])
    assert np.mean(fooled == honest(rows)[conflicts]) > 1 / len(labels) + 0.25


def test_views_of_unequal_size_do_not_let_the_probe_read_the_cue(run):
    sets = draw_sets("chosen", size=900)
    sets = sets.filter((pl.col("set") != "aligned") | (pl.int_range(pl.len()).over("set") < 300))
    rows = views_of(sets)
    result = run(sets, [planted(rows, cue=10)], by_cue(rows))
    assert result["ls"] == pytest.approx(0.5, abs=0.09)
    assert result.facts["rows"] == 300


@both_kinds
@pytest.mark.parametrize(("labels", "C", "standardize"), [(TWO, 1.0, True), (THREE, 0.01, False)])
def test_ls_and_its_controls_agree_with_scikit_learn(run, folds_used, kind, labels, C, standardize):
    sets = draw_sets(kind, labels)
    rows = views_of(sets)
    states = planted(rows, label=1.5, cue=2) * np.geomspace(0.1, 10, 12, dtype=np.float32)
    result = run(sets, [states], by_cue(rows), labels, C=C, standardize=standardize, folds=4, seed=3)
    assert set(folds_used[0]) == {0, 1, 2, 3}

    is_used = (rows["set"] != "clean").to_numpy()
    rows = rows.filter(is_used)
    names = np.array(labels)[honest(rows)]
    probe = LogisticRegression(C=C, tol=1e-8, max_iter=5000)
    on_states = make_pipeline(StandardScaler(), probe) if standardize else probe
    words = CountVectorizer(token_pattern=r"\w+|\S", binary=True).fit_transform(rows["text"])
    cases = {
        "ls": (on_states, states[is_used], names),
        "ls_shuffled": (on_states, states[is_used], np.random.default_rng(3).permutation(names)),
        "ls_words": (probe, words, names),
    }
    for metric, (model, features, targets) in cases.items():
        hits = cross_val_predict(model, features, targets, cv=PredefinedSplit(folds_used[0])) == targets
        expected = hits[(rows["set"] == "conflicting").to_numpy()].mean()
        assert result[metric] == pytest.approx(expected, abs=1.5 / 300), metric


@pytest.mark.parametrize("kind", ["written", "capitals"])
def test_the_forms_of_a_sentence_and_the_pairs_of_a_premise_share_a_fold(run, folds_used, kind):
    sets = draw_sets(kind, per_premise=6)
    rows = views_of(sets)
    run(sets, [planted(rows)], honest(rows))
    rows = rows.filter(pl.col("set") != "clean").with_columns(fold=folds_used[0])
    premise = pl.col("text").str.extract(r"(\d+)$")
    assert rows.group_by(premise).agg(pl.col("fold").n_unique())["fold"].max() == 1
    assert rows["fold"].n_unique() == 5


def test_a_probe_cannot_pass_by_remembering_the_other_form_of_a_sentence(run):
    sets = draw_sets(size=100)
    rows = views_of(sets)
    sentence = np.unique(rows["id"].to_numpy(), return_inverse=True)[1]
    states = np.random.default_rng(0).normal(size=(100, 200))[sentence]
    assert run(sets, [states], honest(rows))["ls"] < 0.65


def test_layers_are_numbered_only_if_there_are_several(run):
    sets = draw_sets()
    rows = views_of(sets)
    constant = np.ones((len(rows), 12))  # as the embedding of [CLS] is
    layers = [constant, planted(rows, label=6), planted(rows, cue=6)]
    several = run(sets, layers, by_cue(rows))
    by_layer = several.metrics.drop_nulls("layer").remove(metric="mean_cosine")
    assert by_layer.filter(metric="ls")["value"].to_list() == pytest.approx([0.5, 1, 0.5], abs=0.09)
    assert by_layer["layer"].to_list() == [0, 0, 1, 1, 2, 2]
    assert by_layer.filter(layer=2)["value"].to_list() == [several["ls"], several["ls_shuffled"]]
    assert several.facts["fault"] == "the encoder"

    last = run(sets, layers[-1:], by_cue(rows))
    assert last.facts == several.facts
    assert last.metrics.equals(several.metrics.filter(pl.col("layer").is_null()))
    assert last.metrics.drop("value").rows() == [
        (STEP, "conflicting", None, metric) for metric in ("ls", "ls_shuffled", "mean_cosine", "ls_words")
    ]


@both_kinds
@two_and_three_classes
def test_an_honest_head_has_no_gap(run, kind, labels):
    sets = draw_sets(kind, labels)
    rows = views_of(sets)
    result = run(sets, [planted(rows, label=6, cue=6)], honest(rows), labels)
    assert result.facts == {"rows": 300, "fault": "no gap", "location": None}


@pytest.mark.parametrize(("kind", "fault"), [("written", "no gap"), ("chosen", "undecided")])
def test_the_same_mistakes_in_both_views_cancel_only_where_rows_are_paired(run, kind, fault):
    sets = draw_sets(kind)
    rows = views_of(sets)
    is_wrong = rows.select(pl.int_range(pl.len()).over("set") < 90).to_series().to_numpy()
    assert run(sets, [planted(rows)], honest(rows) ^ is_wrong).facts["fault"] == fault


@pytest.mark.parametrize(
    ("size", "view", "mistakes", "fault"),
    [
        (72, "conflicting", 0, "undecided"),  # a flawless model, but on too few rows to be sure
        (74, "conflicting", 0, "no gap"),
        (300, "conflicting", 3, "no gap"),
        (300, "conflicting", 12, "undecided"),  # 4 points
        (300, "conflicting", 18, "undecided"),  # 6 points
        (300, "conflicting", 36, "the head"),
        (300, "aligned", 18, "undecided"),
        (300, "aligned", 36, "the head"),  # a head that answers against the cue also depends on it
        (58, "conflicting", 58, "too few rows"),  # a sure gap, but 29 rows in each group
        (60, "conflicting", 60, "the head"),
    ],
)
def test_a_fault_is_located_or_ruled_out_only_if_the_interval_settles_the_gap(
    run, size, view, mistakes, fault
):
    sets = draw_sets(size=size)
    rows = views_of(sets)
    is_early = pl.int_range(pl.len()).over("set") < mistakes
    is_wrong = rows.select(is_early & (pl.col("set") == view)).to_series().to_numpy()
    result = run(sets, [planted(rows, label=10)], honest(rows) ^ is_wrong)
    assert result.facts["fault"] == fault
    assert (result.facts["location"] is not None) == (fault == "the head")
    assert result["ls"] == 1


def test_outputs_are_matched_to_labels_by_name(run):
    sets = draw_sets()
    rows = views_of(sets)
    layers = [planted(rows, label=6)]
    in_order = run(sets, layers, by_cue(rows))
    reordered = run(sets, layers, 1 - by_cue(rows), outputs=TWO[::-1], task_labels=TWO)
    assert reordered.facts == in_order.facts
    assert reordered.facts["location"]["head_groups"]["positive, with the cue"]["value"] == 100


def test_a_label_may_stand_for_several_outputs(run):
    labels = ("non-entailment", "entailment")
    outputs = ("contradiction", "entailment", "neutral")
    sets = draw_sets(labels=labels)
    rows = views_of(sets)
    layers = [planted(rows, label=6)]
    other_answer = np.where(rows["cue"] == 1, 0, 2)  # it follows the cue, but either one is right
    honest_answers = np.where(honest(rows) == 1, 1, other_answer)
    assert run(sets, layers, honest_answers, outputs, labels).facts["fault"] == "no gap"
    groups = run(sets, layers, np.where(rows["cue"] == 1, 1, 2), outputs, labels).facts["location"][
        "head_groups"
    ]
    assert groups["non-entailment, without the cue"]["value"] == 100
    assert groups["non-entailment, with the cue"]["value"] == 0


def test_a_refitted_head_replaces_the_answers_and_leaves_ls_alone(run):
    sets = draw_sets()
    rows = views_of(sets)
    layers = [planted(rows, label=6, cue=6)]
    own = run(sets, layers, by_cue(rows))
    refitted = run(sets, layers, by_cue(rows), refit=honest(rows))
    assert (own.facts["fault"], refitted.facts["fault"]) == ("the head", "no gap")
    assert refitted.metrics.equals(own.metrics)
    assert run(sets, layers, honest(rows), refit=by_cue(rows)).facts == own.facts


def test_a_model_with_no_head_gets_ls_but_no_fault(run):
    sets = draw_sets()
    rows = views_of(sets)
    result = run(sets, [planted(rows, label=6)], by_cue(rows), ("LABEL_0", "LABEL_1"), TWO, has_head=False)
    assert result.facts == {"rows": 300, "fault": None, "location": None}
    assert result["ls"] > 0.97


@pytest.mark.parametrize("cue", [pl.lit(-1), pl.col("concept")], ids=["no value", "not edited"])
def test_rows_that_do_not_conflict_are_left_out_with_their_other_form(run, cue):
    sets = draw_sets()
    is_early = pl.int_range(pl.len()).over("set") < 100
    is_spoiled = is_early & (pl.col("set") == "conflicting")
    sets = sets.with_columns(cue=pl.when(is_spoiled).then(cue).otherwise("cue"))
    rows = views_of(sets)
    is_left_out = rows.select(is_early).to_series().to_numpy()
    misleading = rows.with_columns(label=honest(rows) ^ is_left_out)
    result = run(sets, [planted(misleading, label=10)], honest(misleading))
    assert result.facts == {"rows": 200, "fault": "no gap", "location": None}
    assert result["ls"] == 1


@pytest.mark.parametrize("has_head", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda sets: sets.filter(pl.int_range(pl.len()).over("set") < 8),
        lambda sets: sets.filter(label=1),
        lambda sets: sets.filter(pl.col("set") != "conflicting"),
        lambda sets: sets.with_columns(cue=-1),
        lambda sets: sets.with_columns(text=pl.lit("one premise"), text_pair="text"),
    ],
    ids=["eight rows", "one label", "one view", "no cue values", "one premise"],
)
def test_too_few_rows_give_an_empty_table(run, change, has_head):
    sets = change(draw_sets())
    rows = views_of(sets)
    result = run(sets, [planted(rows, label=6)], honest(rows), has_head=has_head)
    assert result.facts == {"rows": 0, "fault": "too few rows" if has_head else None, "location": None}
    assert result.metrics.is_empty()
    assert result.metrics.columns == ["step", "set", "layer", "metric", "value"]


@pytest.mark.parametrize("seed", range(12))
def test_small_and_lopsided_views_never_fail_or_reassure(run, seed):
    rng = np.random.default_rng(seed)
    sets = draw_sets(rng.choice(["written", "chosen"]), THREE, size=int(rng.integers(15, 70)))
    # The rows of a label have few premises, so that a fold may hold all of them.
    premise = pl.format("{} {}", "label", pl.col("id").rank("dense") % int(rng.integers(1, 4)))
    sets = sets.with_columns(text=premise, text_pair="text")
    rows = views_of(sets)
    result = run(sets, [planted(rows, label=6)], honest(rows), THREE, folds=int(rng.integers(2, 6)))
    assert result.facts["fault"] in ("undecided", "too few rows")
    assert result.metrics.remove(metric="mean_cosine")["value"].is_between(0, 1).all()
    assert result.metrics.filter(metric="mean_cosine")["value"].drop_nans().is_between(-1, 1).all()
    assert result.metrics.is_empty() == (result.facts["rows"] == 0)


@both_kinds
@pytest.mark.parametrize(("strength", "fault"), [(0, "the encoder"), (6, "the head")])
def test_the_location_is_that_of_an_audit_of_the_same_rows(run, kind, strength, fault):
    sets = draw_sets(kind)
    sets = sets.filter(pl.col("set") != "clean")
    rows = views_of(sets)
    states = planted(rows, label=strength, cue=3)
    result = run(sets, [states], by_cue(rows))

    audited = rows.select(
        "text",
        "text_pair",
        label=pl.col("label").replace_strict(dict(enumerate(TWO))),
        cue=pl.col("cue") == 1,
        split_group=pl.col("id").rank("dense"),
    )
    predictions = replace(Predictions.from_logits(np.eye(2)[by_cue(rows)]), states=states)
    scored = Scored(audited, np.eye(2, dtype=bool)[honest(rows)], predictions)
    expected = locate(HardRows.from_scored(scored, None, is_challenge=False), share(scored.correct()))
    assert result.facts["location"] == asdict(expected)
    assert result.facts["fault"] == fault


def test_the_stage_imports_neither_torch_nor_transformers():
    code = f"import sys, {stage.__name__}; print(sorted({{'torch', 'transformers'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
