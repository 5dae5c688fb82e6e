"""Reading a config: the message for each mistake, the merging of experiments, and the shipped studies."""

import pytest
import yaml
from support.studies import ROOT

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.experiment import Experiment
from shortcut_probe.pipeline.config.schema import Section
from shortcut_probe.pipeline.config.study import Study
from shortcut_probe.pipeline.plan import Plan, read_config

SEPARABILITY = {"analysis": "separability"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"seed": [1]}, "there is no key 'seed'. Did you mean 'seeds'"),
        (
            {"training": {"learning_rte": 1}},
            "training: there is no key 'learning_rte'. Did you mean 'learning_rate'",
        ),
        ({"experiments": {"a": {"sizes": {"tran": 9}}}}, "experiments.a.sizes: there is no key 'tran'"),
        ({"experiments": {"a": {"data_dir": "x"}}}, "experiments.a: there is no key 'data_dir'"),
        ({"ratios": [0.5, 99]}, "ratios: this is a share from 0 to 1, not 99. For 99%, write 0.99."),
        ({"ratios": ["99%"]}, "ratios: .*number.*'99%'"),
        ({"ratios": []}, "ratios: .*at least 1"),
        ({"methods": ["JTT"]}, "methods: there is no method 'JTT'. Did you mean 'jtt'"),
        ({"shortcuts": "capitalisation"}, "Did you mean 'capitalization'"),
        ({"source": "imdb"}, "source: there is no source 'imdb'. Choose from: hans, mnli, "),
        ({"shortcuts": ["lexical_overlap"]}, "compares two texts, but the source synthetic has one"),
        ({"methods": ["cdre"], "sizes": {"train": 1000}}, "48 optimiser steps, but cdre.warmup_steps is 50"),
        ({"methods": ["cdre"], "cdre": {"warmup_steps": 96}}, "would never act"),
        ({"methods": ["cdre"], "training": {"batch_size": 2}}, "batch_size to 3 or more"),
        ({"training": {"learning_rate": "nan"}}, "training.learning_rate"),
        ({"training": 3}, "training: expected indented"),
        ({"sizes": {"probe": 50}}, "sizes.probe: .*multiple of 4"),
        ({"probe": {"test_fraction": 0.01}}, "held-out split"),
        ({"tokens": {"pair_template": "{text} {text.__class__}"}}, "tokens.pair_template"),
        ({"name": "../up"}, "name: '../up' is not a usable name"),
        ({"name": "cache"}, "keeps 'cache' for itself"),
        ({"models": [{"id": "a/b", "name": "=1+1"}]}, "models.name"),
        ({"models": ["./no/such/folder"]}, "there is no folder './no/such/folder'"),
        ({"models": [str(ROOT / "workflow")]}, "holds no config.json"),
        ({"models": ["a/bert", "b/bert"]}, "would both appear as 'bert'"),
        ({"source": "hans"}, "the source hans is only for evaluation, through `evaluate`"),
        ({"fractions": [0.5]}, "selections and fractions choose among the rows as they are"),
        ({"ratios": ["naturel"]}, "a ratio is a share from 0 to 1, or `natural`. It is not 'naturel'"),
        ({"sizes": {"train": "all"}}, r"Give sizes.train a number, or set `ratios: \[natural\]`"),
        ({"shortcuts": []}, "shortcuts: the ratio 0 needs a cue"),
        ({"shortcuts": [], "ratios": "natural"}, "no cue and no evaluation set"),
        ({"evaluate": ["hans"]}, "cannot answer the set hans"),
        ({"training": {"warmup": 100}}, "training.warmup: this is a share of the steps"),
        ({"training": {"learning_rate": []}}, "training.learning_rate: .*at least 1"),
        ({"training": {"epochs": 0}, "methods": ["jtt"]}, "is frozen by `training.epochs: 0`, so methods"),
        ({"models": {"id": "a/b", "prompt": "Is it good?"}}, "the prompt of a/b"),
        ({"own_metrics": {"fraction": "m.py:f"}}, "the tables use 'fraction' already"),
        (SEPARABILITY | {"ratios": [0.5]}, "sizes.train is `all`, but a ratio such as 0.5 needs a number"),
        (SEPARABILITY | {"source": "sst2", "methods": ["poe"]}, "shortcuts: the method poe needs a cue"),
        (SEPARABILITY | {"fractions": [5]}, "For 5%, write 0.05"),
        (SEPARABILITY | {"fractions": [0]}, "fractions: .*greater than 0"),
        (SEPARABILITY | {"evaluate": ["HANS"]}, "Did you mean 'hans'"),
        (SEPARABILITY | {"evaluate": ["paws"]}, "a model of MNLI cannot answer the set paws"),
        (SEPARABILITY | {"snapshots": {"sets": "hans"}}, "Set snapshots.every"),
        (SEPARABILITY | {"models": {"id": "a/b", "labels": {"x": "y"}}}, "Add `finetuned: true`"),
        (
            SEPARABILITY | {"models": {"id": "a/b", "finetuned": True}, "fractions": 0.5},
            "is fine-tuned already",
        ),
        ({"source": "sst2", "data_dir": "nowhere"}, "nowhere/sst2/train.parquet is missing"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(config, message):
    with pytest.raises(UserError, match=message) as error:
        Plan(config)
    assert "\n" not in str(error.value)


def test_an_experiment_overrides_the_top_level_key_by_key():
    config = {"sizes": {"train": 64, "eval": 8}, "experiments": {"a": None, "b": {"sizes": {"train": 32}}}}
    _, experiments = read_config(config)
    assert [(e.sizes.train, e.sizes.eval) for e in experiments.values()] == [(64, 8), (32, 8)]


def test_other_spellings_of_a_config_give_the_same_runs():
    plain = {"models": ["a/b"], "ratios": [0.0], "seeds": [1], "training": {"learning_rate": 2e-5}}
    # YAML reads 2e-5 as text, and so does Snakemake every value inside --config.
    typed = {"models": {"id": "a/b"}, "ratios": ["0", 0], "seeds": 1, "training": {"learning_rate": "2e-5"}}
    assert Plan(typed | {"probe": None}).runs == Plan(plain).runs


@pytest.mark.parametrize("snapshots", [{"count": 3}, {"steps": [1, 2]}, {"every": 5}])
def test_snapshots_of_a_run_with_no_cue_score_its_sets(snapshots):
    [run] = Plan(SEPARABILITY | {"evaluate": ["hans"], "snapshots": snapshots}).runs
    assert {"dynamics", "start:hans"} <= set(run["jobs"])


@pytest.mark.parametrize("keep", ["none", "final"])
def test_adding_a_cue_methods_and_sets_keeps_the_key_of_a_baseline_on_natural_rows(keep):
    plain = SEPARABILITY | {"keep": keep, "sizes": {"train": 4000}, "evaluate": ["mnli_m"]}
    richer = plain | {"methods": ["baseline", "jtt", "poe", "cdre"], "evaluate": ["mnli_m", "hans"]}
    [baseline] = Plan(plain).jobs("finetune")
    assert baseline.key in {run.key for run in Plan(richer).jobs("finetune")}


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"source": "mnli", "shortcuts": "lexical_overlap", "evaluate": "hans", "ratios": [0.9, "natural"]},
        {"source": "sst2", "shortcuts": [], "ratios": "natural", "evaluate": "all"},
        {"training": {"epochs": 0}},
        SEPARABILITY,
        SEPARABILITY | {"methods": ["poe"], "snapshots": {"count": 3}},
        SEPARABILITY | {"training": {"learning_rate": [1e-5, 1e-4], "warmup": 0.1}},
    ],
)
def test_the_resolved_config_plans_the_same_runs_whatever_the_defaults_are(config):
    plan = Plan(config)
    resolved = plan.aggregate.context.config
    for analysis in ("entanglement", "separability"):
        runs = Plan(resolved | {"analysis": analysis}).runs
        assert runs == plan.runs


def test_the_full_study_has_the_papers_settings():
    _, experiments = read_config(yaml.safe_load((ROOT / "workflow/studies/entanglement.yaml").read_text()))
    papers = {
        "sst2-sweep": (2000, 500, 100),
        "mnli-sweep": (10000, 2000, 500),
        "sst2-mitigation": (10000, 2000, 100),
        "mnli-mitigation": (10000, 2000, 500),
    }
    sizes = {name: (e.sizes.train, e.sizes.eval, e.sizes.probe) for name, e in experiments.items()}
    assert {name: sizes[name] for name in papers} == papers
    assert set(sizes.values()) == set(papers.values())
    defaults = Experiment()
    for name, experiment in experiments.items():
        design = ["applied" if name.endswith("applied") else "crossed"]
        assert [model.id for model in experiment.models] == [
            "meta-llama/Llama-3.2-1B",
            "google/gemma-3-1b-it",
        ]
        assert experiment.training == defaults.training
        assert experiment.cdre == defaults.cdre.model_copy(update={"design": design})
        assert experiment.jtt == defaults.jtt


def test_the_full_separability_study_has_the_papers_settings():
    _, experiments = read_config(yaml.safe_load((ROOT / "workflow/studies/separability.yaml").read_text()))
    for name, experiment in experiments.items():
        training = experiment.training
        assert training.epochs == 5
        assert training.batch_size * training.accumulation == 32
        assert training.learning_rate == [2e-5]
        assert training.weight_decay == 0.02
        assert experiment.sizes.train is None
        assert experiment.sizes.eval is None
        assert len(experiment.seeds) == (1 if name in ("large", "steps") else 5)
    assert [model.title for model in experiments["snli"].models] == [
        "distilbert-base-uncased",
        "bert-base-uncased",
        "roberta-base",
    ]


def test_the_docs_name_every_key():
    def keys(section, prefix=""):
        for name, field in section.model_fields.items():
            if isinstance(field.default, Section):
                yield from keys(type(field.default), f"{name}.")
            else:
                yield prefix + name

    page = (ROOT / "docs/configuration.md").read_text()
    for schema in (Study, Experiment):
        assert [key for key in keys(schema) if f"`{key}`" not in page] == []
