"""The cache keys of every shipped study, held against a recording.

A job whose key changes is run again for every user. If you mean that to happen, or have edited a study,
delete `keys.json` and run `UPDATE_GOLDEN=1 pytest tests/frozen`.
"""

import hashlib
from collections import defaultdict
from pathlib import Path

from support.recordings import recorded
from support.studies import ROOT

from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan

STUDIES = [ROOT / "config.yaml", *sorted((ROOT / "workflow/studies").rglob("*.yaml"))]


def keys_by_stage(study, results_dir):
    """Return the number of jobs of each stage, with a hash of their keys."""
    keys = defaultdict(list)
    for job in Plan(load_config(study, []) | {"results_dir": results_dir}).jobs():
        keys[job.stage].append(job.key)
    return {
        stage: f"{len(names)} {hashlib.sha256(' '.join(sorted(names)).encode()).hexdigest()[:16]}"
        for stage, names in sorted(keys.items())
    }


def test_every_job_of_every_shipped_study_keeps_its_key(tmp_path):
    found = {study.relative_to(ROOT).as_posix(): keys_by_stage(study, tmp_path) for study in STUDIES}
    assert found == recorded(Path(__file__).with_name("keys.json"), found)
