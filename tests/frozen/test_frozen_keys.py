"""The cache keys of every shipped study, held against a recording.

A job whose key changes is run again for every user. If you mean that to happen, or have edited a study,
delete `keys.json` and run `UPDATE_GOLDEN=1 pytest tests/frozen`.
"""

from pathlib import Path

from support.recordings import recorded, summarise_keys
from support.studies import ROOT

from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan

STUDIES = [ROOT / "config.yaml", *sorted((ROOT / "workflow/studies").rglob("*.yaml"))]


def test_every_job_of_every_shipped_study_keeps_its_key(tmp_path):
    found = {}
    for study in STUDIES:
        plan = Plan(load_config(study, []) | {"results_dir": tmp_path})
        found[study.relative_to(ROOT).as_posix()] = summarise_keys(plan)
    assert found == recorded(Path(__file__).with_name("keys.json"), found)
