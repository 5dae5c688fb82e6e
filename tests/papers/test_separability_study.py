"""A whole separability study on tiny models, checked against plain transformers and scikit-learn."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.studies import hans, run_in_process, small_separability
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from shortcut_probe.errors import UserError
from shortcut_probe.papers.separability.tables import read_tables
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import is_done
from shortcut_probe.probes.separability import assign_folds

SCRAMBLED = ("Contradiction", "Entailment", "Neutral")  # neither our order nor our case


def with_head(backbone, folder, names):
    """Save a stand-in for a finished checkpoint: the backbone with a random head, centred on HANS's rows."""
    torch.manual_seed(3)
    model = AutoModelForSequenceClassification.from_pretrained(backbone, id2label=dict(enumerate(names)))
    for weight in model.classifier.parameters():  # large, so that the rows' predictions differ
        is_bias = weight.ndim == 1
        weight.data = torch.randn_like(weight) * (0 if is_bias else 1)
    tokenizer = AutoTokenizer.from_pretrained(backbone)
    rows = hans(24)
    batch = tokenizer(
        rows["premise"].to_list(), rows["hypothesis"].to_list(), padding=True, return_tensors="pt"
    )
    model.classifier.out_proj.bias.data = -model(**batch).logits.mean(0)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def config(tiny_model, data_dir, tmp_path_factory):
    """One study with an experiment for each table and figure. "given" scores a finished checkpoint."""
    public = with_head(tiny_model("roberta"), tmp_path_factory.mktemp("public"), SCRAMBLED)
    given = {"id": str(public), "name": "public", "finetuned": True, "base": str(tiny_model("roberta"))}
    two = ["mnli_m", "hans"]
    return small_separability(
        tiny_model("bert"),
        results_dir=tmp_path_factory.mktemp("results"),
        data_dir=data_dir,
        experiments={
            "mnli": {"seeds": [42, 1], "project": "hans"},
            "given": {
                "models": given,
                "project": "hans",
                "probe": {"layers": "all"},
                "repair": {"challenge": "hans", "labels": [16, 1024], "draws": 2},
            },
            "snli": {"source": "snli", "evaluate": ["snli", "hans"]},
            "size": {"fractions": [0.5, 1], "evaluate": two},
            "balance": {"selections": ["all", "balanced", "random"], "evaluate": two, "project": "hans"},
            "steps": {"snapshots": {"every": 4}, "evaluate": two},
            "qqp": {"source": "qqp", "project": "paws"},
        },
    )


@pytest.fixture(scope="module")
def plan(config):
    return run_in_process(config, until="figures")


@pytest.fixture(scope="module")
def tables(plan):
    return read_tables(plan.aggregate.path(""))


def job_of(plan, experiment, role, **cell):
    """Return the job in this role of the experiment's first run that has the given values."""
    wanted = {"experiment": experiment} | cell
    run = next(run for run in plan.runs if wanted.items() <= run.items())
    return plan.job(*run["jobs"][role].split("/"))


def rows_of(plan, experiment, role, **cell):
    """Return the rows that such a job wrote."""
    return read_rows(job_of(plan, experiment, role, **cell).path(""))


def plain_loop(folder, rows):
    """Return each row's predicted label and each layer's [CLS] states, using transformers alone."""
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(rows["text"].to_list(), rows["text_pair"].to_list(), padding=True, return_tensors="pt")
    with torch.no_grad():
        output = model(**batch, output_hidden_states=True)
    names = np.array([model.config.id2label[index].lower() for index in output.logits.argmax(1).tolist()])
    return names, [layer[:, 0].double().numpy() for layer in output.hidden_states]


def plain_separability(states, rows):
    """Return in-sample and cross-validated LS in percent, from scikit-learn on the study's folds."""
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=20000))
    labels = rows["label"].to_numpy()
    folds = PredefinedSplit(assign_folds(rows["text"].to_numpy(), 5, 0))
    predicted = cross_val_predict(model, states, labels, cv=folds)
    return 100 * model.fit(states, labels).score(states, labels), 100 * np.mean(predicted == labels)


def checkpoint_of(plan, config, experiment):
    if experiment == "given":
        return config["experiments"]["given"]["models"]["id"]
    return job_of(plan, experiment, "run").path("checkpoint")


@pytest.mark.parametrize("experiment", ["mnli", "given", "snli", "qqp"])
def test_accuracy_and_separability_are_those_of_a_plain_loop(plan, config, tables, experiment):
    first_seed = tables.scores.filter(pl.col("seed").ne_missing(1), experiment=experiment)
    for row in first_seed.to_dicts():
        rows = rows_of(plan, experiment, f"rows:{row['set']}")
        names, layers = plain_loop(checkpoint_of(plan, config, experiment), rows)
        if row["set"] == "hans":
            names = np.where(names == "entailment", names, "non-entailment")
        assert row["accuracy"] == pytest.approx(100 * np.mean(names == rows["label"].to_numpy()), abs=1e-3)
        one_row = 100 / len(rows) + 1e-3
        assert (row["in_sample"], row["cross_validated"]) == pytest.approx(
            plain_separability(layers[-1], rows), abs=one_row
        )


def test_hans_is_scored_by_label_and_heuristic(plan, config, tables):
    rows = rows_of(plan, "given", "rows:hans")
    says_entailment = plain_loop(checkpoint_of(plan, config, "given"), rows)[0] == "entailment"
    found = dict(
        tables.accuracies.filter(experiment="given", set="hans").select("part", "accuracy").iter_rows()
    )
    assert len(found) == 9
    assert 0 < says_entailment.mean() < 1
    assert found["+"] == pytest.approx(100 * says_entailment[rows["label"] == "entailment"].mean(), abs=1e-3)
    part = (rows["label"] != "entailment") & (rows["heuristic"] == "subsequence")
    assert found[" subsequence-"] == pytest.approx(100 * (1 - says_entailment[part].mean()), abs=1e-3)


def test_the_controls_owe_nothing_to_fine_tuning(plan, tables, tiny_model):
    row = tables.scores.filter(experiment="mnli", set="hans").row(0, named=True)
    rows = rows_of(plan, "mnli", "rows:hans")
    untuned = plain_separability(plain_loop(tiny_model("bert"), rows)[1][-1], rows)
    assert (row["untuned_in_sample"], row["untuned_cross_validated"]) == pytest.approx(untuned, abs=0.3)
    assert row["words_cross_validated"] == 100  # each made-up subcase has its own word
    assert row["words_held_out_family"] < 70
    assert tables.scores.filter(experiment="given")["untuned_in_sample"].null_count() == 0


def test_every_layer_is_probed_on_request(plan, config, tables):
    rows = rows_of(plan, "given", "rows:hans")
    layers = plain_loop(checkpoint_of(plan, config, "given"), rows)[1]
    found = tables.layers.filter(set="hans")
    assert found["layer"].to_list() == [0, 1, 2, 3]
    assert found["in_sample"][1:].to_list() == pytest.approx(
        [plain_separability(x, rows)[0] for x in layers[1:]], abs=0.3
    )


def test_dynamics_run_from_the_untuned_model_to_the_final_one(tables):
    steps = tables.dynamics.filter(set="hans").sort("step")
    final = tables.scores.filter(experiment="steps", set="hans").row(0, named=True)
    assert steps["step"].to_list() == [0, 4, 8, 9]
    assert (steps["in_sample"][0], steps["accuracy"][0]) == (final["untuned_in_sample"], None)
    assert (steps["in_sample"][-1], steps["accuracy"][-1]) == (final["in_sample"], final["accuracy"])


def test_selections_and_fractions_choose_their_rows(plan, tables):
    def ids(experiment, **cell):
        return rows_of(plan, experiment, "training_set", **cell)["id"].to_list()

    everything = ids("balance", selection="all")
    even = ids("balance", selection="balanced")
    random = ids("balance", selection="random")
    assert len(even) == len(random) < len(everything) == 90
    assert set(even) | set(random) <= set(everything)
    assert set(even) != set(random)
    assert ids("size", fraction=0.5) == everything[:45]
    after = tables.overlap.filter(selection="balanced", stage="after")
    assert after["rows"].sum() == len(even)
    assert after.group_by("overlap").agg(pl.col("rows").n_unique())["rows"].max() == 1


def test_the_projection_is_a_pca_of_both_sets(plan, config, tables):
    extractions = job_of(plan, "given", "projection").inputs_like("states")
    sets = [plan.job(folder.parent.name, folder.name).input("dataset_0") for folder in extractions]
    outputs = [plain_loop(checkpoint_of(plan, config, "given"), read_rows(folder)) for folder in sets]
    pca = PCA(10, svd_solver="full")
    expected = pca.fit_transform(np.concatenate([layers[-1] for _, layers in outputs]))[:, :3]
    points = tables.points.filter(experiment="given", role="projection")
    np.testing.assert_allclose(np.abs(points.select("x", "y", "z")), np.abs(expected), atol=1e-3)
    assert points["prediction"].to_list() == [name for names, _ in outputs for name in names]
    explained = tables.variance.filter(experiment="given", role="projection")["explained"]
    np.testing.assert_allclose(explained, 100 * pca.explained_variance_ratio_, atol=1e-2)


def test_every_table_and_figure_is_made(plan, tables):
    assert {path.stem for path in plan.figures.path("").glob("*.png")} == {
        "few_labels",
        "ls_by_layer",
        "training",
        *(f"figure{n}" for n in range(1, 10)),
    }
    assert {path.stem for path in plan.aggregate.path("").glob("*.tex")} == {
        "by_set",
        "claims",
        "summary",
        "few_labels",
        *(f"table{n}" for n in (1, 2, 3, 4, 8)),
    }
    sick = tables.scores.filter(experiment="mnli", set="sick")
    assert (
        f"{sick['accuracy'].mean():.1f} ± {sick['accuracy'].std():.1f}"
        in plan.aggregate.path("table1.md").read_text()
    )
    lines = plan.aggregate.path("table2.md").read_text().splitlines()
    starred = {
        name: "*" in next(line for line in lines if line.startswith(f"| {name}")) for name in ("SICK", "HANS")
    }
    assert starred == {"SICK": True, "HANS": False}  # 90 and 360 rows, in 16 dimensions
    assert "MNLI, train: the data holds 1,500 of the published 392,702 rows." in lines
    # Each table shows a number that the paper published, in all three formats.
    for stem, figure in (
        ("table1", "97.7"),
        ("table2", "95.6"),
        ("table3", "48.8"),
        ("table4", "67.6"),
        ("table8", "58.9"),
    ):
        assert all(figure in plan.aggregate.path(f"{stem}.{end}").read_text() for end in ("md", "tex", "csv"))
    hans_minus = pl.read_csv(plan.aggregate.path("table1.csv")).filter(set="hans", part="-")
    assert set(hans_minus["published_accuracy_roberta"]) == {50.1}
    trials = pl.read_csv(plan.aggregate.path("table4.csv"))["accuracy"].to_list()
    assert trials == sorted(tables.scores.filter(experiment="mnli", set="hans")["accuracy"], reverse=True)


def test_a_new_evaluation_set_trains_nothing(plan, config):
    experiments = config["experiments"] | {
        "steps": {"snapshots": {"every": 4, "sets": ["mnli_m", "hans"]}},
        "snli": {"source": "snli"},
    }
    left = {job.stage for job in Plan(config | {"experiments": experiments}).jobs() if not is_done(job)}
    assert left - {"aggregate"} == {"extract_final", "separability"}


def test_unfinished_jobs_are_marked_in_the_partial_tables(plan, config, tmp_path):
    copy = Plan(config | {"results_dir": shutil.copytree(plan.results, tmp_path / "results")})
    for role in ("final:sick", "separability:sick"):
        shutil.rmtree(job_of(copy, "mnli", role, seed=1).folder)
        shutil.rmtree(job_of(copy, "given", role).folder)
    run_job(copy.partial)
    text = copy.partial.path("table1.md").read_text()
    (line,) = [line for line in text.splitlines() if "missing" in line and line.startswith("|")]
    assert [cell.split()[-1] for cell in line.strip("|").split("|")[:3]] == ["SICK", "missing)", "missing"]
    assert text.count("Missing: ") == 2


def test_a_checkpoint_with_unnamed_labels_asks_for_the_mapping(tiny_model, data_dir, tmp_path, tables):
    folder = with_head(tiny_model("roberta"), tmp_path / "model", ["LABEL_0", "LABEL_1", "LABEL_2"])
    model = {"id": str(folder), "finetuned": True}
    config = small_separability(None, results_dir=tmp_path, data_dir=data_dir, evaluate="sick")
    with pytest.raises(UserError, match="nothing is guessed"):
        run_in_process(config | {"models": model}, until="check")
    mapped = run_in_process(config | {"models": model | {"labels": dict(enumerate(SCRAMBLED))}})
    expected = tables.scores.filter(experiment="given", set="sick")["accuracy"]
    assert read_tables(mapped.aggregate.path("")).scores["accuracy"].equals(expected)


def test_a_model_with_no_head_cannot_stand_in_for_a_tuned_one(tiny_model, data_dir, tmp_path):
    model = {"id": str(tiny_model("bert")), "finetuned": True}
    with pytest.raises(UserError, match="has no classifier head"):
        run_in_process(small_separability(None, models=model, results_dir=tmp_path, data_dir=data_dir))


def test_rows_that_reach_the_length_limit_are_counted(tiny_model, data_dir, tmp_path):
    config = small_separability(tiny_model("bert"), results_dir=tmp_path, data_dir=data_dir, evaluate="st_lm")
    notes = run_in_process(config | {"tokens": {"eval_length": 32}}).aggregate.path("notes.txt").read_text()
    assert "ST-LM, tiny: 240 rows reach tokens.eval_length (32)" in notes


def test_the_few_label_curve_starts_from_the_models_own_head(plan, tables):
    assert tables.few_labels.select("draw", "labels").rows() == [(0, 0), (0, 16), (1, 0), (1, 16)]
    own = tables.few_labels.filter(labels=0)
    for column, name in (("challenge", "hans"), ("ordinary", "mnli_m")):  # held-out parts of the same rows
        assert own[column].mean() == pytest.approx(
            tables.scores.filter(model="public", set=name)["accuracy"].item(), abs=12
        )
    assert "too few for a refit on 1,024 or more" in plan.aggregate.path("few_labels.md").read_text()
