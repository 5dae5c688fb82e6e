"""The config edits of docs/study-tutorial.md must plan the jobs that the page says. Nothing is trained."""

import re
from collections import Counter

import yaml
from support.studies import ROOT

from shortcut_probe.pipeline.plan import Plan


def apply_diff(text, diff):
    """Apply one of the page's `diff` blocks to the text of a config."""
    lines = diff.splitlines()
    before = "\n".join(line[1:] for line in lines if not line.startswith("+"))
    after = "\n".join(line[1:] for line in lines if not line.startswith("-"))
    assert text.count(before) == 1
    return text.replace(before, after)


def new_jobs(old_config, new_config):
    """Count, by stage, the jobs that the new config plans and the old one does not."""
    cached = {(job.stage, job.key) for job in Plan(yaml.safe_load(old_config)).jobs()}
    planned = Plan(yaml.safe_load(new_config)).jobs()
    return Counter(job.stage for job in planned if (job.stage, job.key) not in cached)


def test_the_first_edit_trains_nothing_and_the_second_trains_one_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/study-tutorial.md").read_text()
    probe_edit, method_edit = re.findall(r"```diff\n(.*?)```", page, re.DOTALL)
    default = (ROOT / "config.yaml").read_text()
    with_probe = apply_diff(default, probe_edit)
    with_method = apply_diff(with_probe, method_edit)
    assert set(new_jobs(default, with_probe)) == {"probe", "conflict", "aggregate", "figures"}
    assert new_jobs(with_probe, with_method)["finetune"] == 1
