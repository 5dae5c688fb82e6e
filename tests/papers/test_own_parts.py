"""A user's own methods, metrics and edits, against plain torch and the stored states."""

import importlib
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from support.studies import ROOT, run_in_process, small_config
from support.training import assert_same_model, plain_loop, small_run

from shortcut_probe import load_study
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.estimates.forecast import forecast
from shortcut_probe.pipeline.estimates.profile import ProfileLimits
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import PROBE_STAGES, STAGES, ProbeStage
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.manifest import is_done
from shortcut_probe.training.loop import train

MINE = (ROOT / "examples/follow-up/mine.py").read_text()
CUE = {"function": "mine:is_forwarded", "edit": "mine:forward", "label": "negative"}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """A function that writes modules, and has the next import read them afresh, as a new process would."""
    monkeypatch.chdir(tmp_path)
    names = set()

    def forget():
        for name in names:
            sys.modules.pop(name, None)

    def write(**modules):
        for name, text in modules.items():
            Path(f"{name}.py").write_text(text)
        names.update(modules)
        forget()
        sys.path_importer_cache.pop("", None)

    write(mine=MINE)
    yield write
    forget()


@pytest.fixture
def config(write, tiny_model):
    return small_config(
        tiny_model("gpt2"),
        methods=["focal"],
        own_methods={"focal": {"class": "mine:Focal", "gamma": 2}},
        own_metrics={"norm": "mine:norm"},
    )


def keys(config, stage):
    return [job.key for job in Plan(config).jobs(stage)]


def test_an_own_loss_trains_as_it_does_in_a_plain_loop(write, tiny_model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    run = small_run(tiny_model("bert"), tmp_path)

    def loss(logits, rows):
        right = logits.softmax(1)[range(len(rows)), torch.tensor(run.train.labels[rows])]
        return (-((1 - right) ** 2) * right.log()).mean()

    ours = train(importlib.import_module("mine").Focal(run, gamma=2))[0]
    assert_same_model(ours, plain_loop(tiny_model("bert"), run, loss), run)


# A method that reaches values in every way: globals, defaults, a base class, and two other modules.
LAYERED = """
import re
import torch
import helpers
from shortcut_probe import Method

SCALE, WORDS, UNUSED = 1.0, {"a", "b"}, 7
TABLE, PATTERN = torch.ones(2), re.compile("x")

def scaled(losses, factor=1):
    return losses * SCALE * factor * len(WORDS) * TABLE[0] * len(PATTERN.pattern)

class Base(Method):
    floor = 0

    @torch.no_grad()
    def after_step(self, rows, losses):
        self.state["last"] = 1

class Focal(Base):
    def __init__(self, run, gamma):
        super().__init__(run)

    def loss(self, logits, labels, rows):
        from later import shift
        return helpers.clip(scaled(super().loss(logits, labels, rows))) + shift()

def norm(states, concept, shortcut):
    return 1.5
"""
MODULES = {
    "mine": LAYERED,
    "helpers": "clip = lambda x: x.clamp(max=9)\ndef other(): return 4\n",
    "later": "def shift(): return 0\n",
}


@pytest.mark.parametrize(
    ("module", "old", "new", "changes"),
    [
        ("mine", "+ shift()", "- shift()", True),
        ("mine", "= 1.0", "= 2.0", True),
        ("mine", '"b"}', '"c"}', True),
        ("mine", "ones(2)", "zeros(2)", True),
        ("mine", '"x"', '"y"', True),
        ("mine", "factor=1", "factor=3", True),
        ("mine", "floor = 0", "floor = 1", True),
        ("mine", '"last"] = 1', '"last"] = 2', True),
        ("helpers", "max=9", "max=8", True),
        ("later", "return 0", "return 1", True),
        ("mine", '"b"}, 7', '"b"}, 8', False),
        ("mine", "return 1.5", "return 2.5", False),
        (
            "mine",
            "\ndef scaled(losses, factor=1):",
            '\n\n# why\ndef scaled(losses,\n factor=1):\n    """What."""',
            False,
        ),
        ("helpers", "return 4", "return 5", False),
    ],
)
def test_a_method_trains_again_just_when_code_or_values_that_it_reaches_change(
    config, write, module, old, new, changes
):
    write(**MODULES)
    before = keys(config, "finetune")
    assert old in MODULES[module]
    write(**{module: MODULES[module].replace(old, new)})
    assert (keys(config, "finetune") != before) == changes


def test_a_new_name_trains_nothing_and_a_file_that_a_setting_names_counts(config, write):
    Path("weights.txt").write_text("1")
    config["own_methods"]["focal"]["gamma"] = "weights.txt"
    plan = Plan(config)
    plan.save()
    write(mine=MINE.replace("Focal", "Hard"))
    renamed = config | {
        "methods": "hard",
        "own_methods": {"hard": {"class": "mine:Hard", "gamma": "weights.txt"}},
    }
    assert keys(renamed, "finetune") == [job.key for job in plan.jobs("finetune")]
    Path("weights.txt").write_text("2")
    assert keys(renamed, "finetune") != [job.key for job in plan.jobs("finetune")]


@pytest.mark.parametrize("statement", ["self.gamma = gamma", "losses = super().loss(logits, labels, rows)"])
def test_a_method_may_read_only_a_file_that_a_setting_names(config, write, statement):
    Path("weights.txt").write_text("1")
    reading = MINE.replace(statement, f"{statement}; self.gamma = float(np.loadtxt('weights.txt'))")
    write(mine=reading)
    with pytest.raises(UserError, match=r"mine:Focal reads .*weights.txt while it runs"):
        run_in_process(config, "check_method")
    config["own_methods"]["focal"]["gamma"] = "weights.txt"
    assert is_done(*run_in_process(config, "check_method").jobs("check_method"))


def test_an_experiment_overrides_one_setting_and_numbers_may_be_text(config):
    config["experiments"] = {"a": None, "b": {"own_methods": {"focal": {"gamma": ["1e-3", "3"]}}}}
    options = [job.settings["method"]["options"] for job in Plan(config).jobs("finetune")]
    assert options == [{"gamma": 2}, {"gamma": 0.001}, {"gamma": 3}]


def test_a_method_that_is_edited_after_planning_is_not_stored_under_the_old_key(config, write):
    plan = run_in_process(config, "check_method")
    write(mine=MINE.replace("* losses", "* losses / 2"))
    with pytest.raises(UserError, match="mine:Focal has changed since"):
        run_job(*plan.jobs("finetune"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Focal(Method)", "class Focal", "not a subclass of shortcut_probe.Method"),
        ("class Focal", "class Other", r"own_methods.focal: mine:Focal cannot be loaded \(AttributeError"),
        ("run, gamma)", "run, alpha)", "does not take the settings.*gamma"),
        ("import numpy", "import absent, numpy", r"or one that it imports \(absent\)"),
        ("MARK = ", "MARK = = ", "SyntaxError"),
        (
            "gamma * losses",
            "gamma * losses.typo",
            r"mine:Focal: it failed in mine.py, line 26 \(AttributeError",
        ),
        ("(1 - (-losses).exp()) ** self.gamma * losses", "losses.mean()", "one value for each of its"),
        ("gamma * losses", "gamma * losses / 0", "Training diverged"),
        ("self.gamma = gamma", "self.gamma, self.state['q'] = gamma, np.ones(2)", "`state` may hold only"),
        ("def loss(self, logits, labels, rows)", "def penalty(self, states)", "asks for no states"),
        ("states, concept, shortcut)", "states)", r"own_metrics.norm: mine:norm failed \(TypeError"),
        ("axis=1).mean()", "axis=1)", "must return one number"),
    ],
)
def test_a_fault_in_own_code_is_named_before_anything_trains(config, write, old, new, message):
    assert old in MINE
    write(mine=MINE.replace(old, new))
    with pytest.raises(UserError, match=message):
        run_in_process(config, "check_method")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"own_methods": {"jtt": "mine:Focal"}}, "'jtt' is built in"),
        ({"own_metrics": {"cdre": "mine:norm"}}, "the tables use 'cdre' already"),
        ({"own_metrics": {"norm": "norm"}}, "module:name"),
        ({"methods": "focl"}, "Did you mean 'focal'"),
        ({"style": "gplot"}, "Did you mean 'ggplot'"),
    ],
)
def test_a_wrong_key_is_named(config, edit, message):
    with pytest.raises(UserError, match=message):
        Plan(config | edit)


def test_a_method_gets_the_labels_that_it_asks_for_and_the_table_says_so(config, write):
    needy = MINE.replace("(Method):", '(Method):\n    needs = "cues"\n').replace(
        "def loss",
        "def facts(self):\n        return {'cues': int(self.run.train.attributes.sum())}\n\n    def loss",
    )
    write(mine=needy)
    plan = run_in_process(config)
    cues = read_rows(plan.jobs("finetune")[0].input("dataset")).filter(set="train")["cue"].sum()
    assert f'"cues": {cues}' in plan.jobs("finetune")[0].path("manifest.json").read_text()
    assert load_study(plan.folder).runs["extra_labels"].to_list() == ["40 train"]


def test_a_new_metric_trains_nothing_and_is_what_the_function_gives_for_the_stored_states(config):
    run_in_process(config | {"own_metrics": {}})
    stages_to_do = {job.stage for job in Plan(config).jobs() if not is_done(job)}
    assert stages_to_do <= {"own_metric", "aggregate", "figures"}
    study = load_study(run_in_process(config).folder)
    for step in (0, 8):
        states = study.run().states("probe_applied", step)
        values = states.values
        has_cue = states.rows["attribute"].to_numpy() == 1
        shift = values[has_cue].mean(0) - values[~has_cue].mean(0)
        expected = np.linalg.norm(shift, axis=1) / np.linalg.norm(values, axis=2).mean(0)
        found = study.layers.filter(step=step, design="applied").sort("layer")["norm"]
        assert found.to_list() == pytest.approx(expected, abs=1e-4)
    assert study.runs["norm_applied"].item() == pytest.approx(expected[-1], abs=1e-4)


def test_a_metric_that_is_not_defined_leaves_empty_cells(config, write):
    write(mine=MINE.replace("return np.linalg.norm(shift)", "return np.nan * np.linalg.norm(shift)"))
    study = load_study(run_in_process(config, "figures").folder)
    assert (study.layers["norm"].count(), study.signals["norm_crossed"].count()) == (0, 0)


STAGE = """
from shortcut_probe.pipeline.settings import Settings
from shortcut_probe.pipeline.store.artefacts import write_metrics
from shortcut_probe.pipeline.store.arrays import stored_sets

def run(job, settings: Settings):
    sets = stored_sets(job.input("states"))
    layers = (0, 1, 2, 3, None)
    write_metrics(job, [(step, name, n, "count", len(rows)) for step, name, rows in sets for n in layers])
    return {}
"""


def test_a_new_probe_stage_is_one_file_and_one_registry_line(write, tiny_model, tmp_path, monkeypatch):
    write(counting=STAGE)
    monkeypatch.syspath_prepend(tmp_path)
    for registry in (STAGES, PROBE_STAGES):
        monkeypatch.setitem(registry, "count", ProbeStage(1, "counting:run", by_layer=True))
    plan = run_in_process(small_config(tiny_model("gpt2")), "probe")
    for job in (*plan.jobs("count"), *plan.jobs("conflict"), plan.aggregate):
        run_job(job)
    assert load_study(plan.folder).runs["count_crossed"].to_list() == [20]
    assert "layers-count" in plan.figure_names


@pytest.fixture
def edited(config):
    """A study whose cue is found by one function of the user's, and planted by another."""
    return config | {"methods": "baseline", "cues": {"fwd": CUE}, "shortcuts": "fwd", "ratios": 0.75}


def test_an_own_edit_plants_the_cue_at_the_ratio_and_counts_by_what_it_returns(edited, write):
    plan = run_in_process(edited, "dataset")
    rows = read_rows(Path(plan.jobs("dataset")[0].folder))
    agrees = (pl.col("text").str.starts_with("Fwd: ") == (pl.col("label") == 0)).mean()
    shares = dict(rows.group_by("set").agg(agrees).rows())
    assert [shares[name] for name in ("train", "aligned", "clean", "conflicting")] == [0.75, 1, 0.5, 0]
    before = keys(edited, "finetune")
    write(mine=MINE.replace("MARK + text", "f'{MARK}{text}'"))
    assert keys(edited, "finetune") == before
    write(mine=MINE.replace("MARK + text", "MARK + text.upper()"))
    assert keys(edited, "finetune") != before


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("text + MARK", r"after mine:forward\(row, True\), [\d,]+ of [\d,]+ rows lack the cue"),
        ("None", "returned None"),
        ("MARK + text + str(np.random.rand())", "another text each time"),
        ("row['absent']", r"line 16 \(KeyError"),
    ],
)
def test_an_edit_that_does_not_do_its_job_is_refused(edited, write, new, message):
    write(mine=MINE.replace("MARK + text", new))
    with pytest.raises(UserError, match=message):
        Plan(edited)


def test_the_plan_says_why_each_job_runs_again(config, write):
    config |= {"methods": ["baseline", "focal", "jtt"], "jtt": {"first_epochs": 1}}
    run_in_process(config)

    def why(**changes):
        """Return the lines under "Why:" in the plan of the config with these changes merged in."""
        changed = config | {
            key: config.get(key, {}) | value if isinstance(value, dict) else value
            for key, value in changes.items()
        }
        text = forecast(Plan(changed), ProfileLimits.model_validate({}))
        return [line.strip() for line in text.partition("Why:\n")[2].partition("\n\n")[0].splitlines()]

    assert why() == []
    assert why(training={"learning_rate": 3e-5}) == ["training.learning_rate: 0.003 → 3e-05, 3 runs"]
    assert why(jtt={"upweight": 9}) == ["jtt.upweight: 5.0 → 9.0, 1 run"]
    assert why(own_methods={"focal": {"class": "mine:Focal", "gamma": 3}}) == [
        "own_methods.focal.gamma: 2 → 3, 1 run"
    ]
    assert why(ratios=[0.9, 0.5]) == ["new, 3 runs"]
    # CDRE and LS are each measured on the three runs and on the untuned model. Each run has a control too.
    assert why(probe={"C": 2}) == ["probe.C: 1.0 → 2.0, 11 probes"]
    # Each run is scored on the views, and has its states on them read for LS, as the untuned model has.
    assert why(sizes={"eval": 24}) == [
        "sizes.eval: 20 → 24, 7 extractions",
        "intervention.rows: 20 → 24, 3 extractions",
    ]
    assert why(sizes={"probe": 24}) == ["sizes.probe: 20 → 24, 3 runs", "sizes.probe: 20 → 24, 1 extraction"]
    write(mine=MINE.replace("axis=1).mean()", "axis=1).max()"))
    assert why() == ["mine:norm changed, 4 probes"]
