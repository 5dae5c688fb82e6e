"""Say why a study's jobs have to run, for `shortcut-probe plan`.

A key is a readable name and a hash of the job's settings. After an edit of the config, the cache usually
holds a job with the same name and another hash. The settings in which the two differ are the reason, and this
module words them as the config keys that the user knows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError, counted, shortened
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES, STAGES
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest
from shortcut_probe.training.registry import method_entry

# The config key of each setting that has another name there.
CONFIG_KEYS = {
    "read_once.probe": "sizes.probe",
    "read_once.track": "sizes.track",
    "snapshots": "snapshots.count",
    "extra_snapshots": "snapshots.steps",
    "eval": "sizes.eval",
    "track": "sizes.track",
    "probe": "sizes.probe",
    "pool": "sizes.pool",
    "validation": "sizes.validation",
    "rows.rows": "sizes.train",
    "deep_fraction": "probe.deep_fraction",
    "layers": "intervention.layers",
    "scored": "intervention.rows",
}
# What to say for the settings whose values, such as hashes, would mean nothing to a reader.
CAUSES = {
    "model": "the model's files or revision changed",
    "source": "the source's rows changed",
    "rows.source": "the source's rows changed",
    "rows": "the evaluation sets changed",
    "shortcut.code": "what the cue's functions return changed",
    "read_once": "`keep`, or what is read from the snapshots, changed",
    "readings": "other states are needed",
}
# A job with an input in one of these roles has to run again whenever that input does.
UPSTREAM_ROLES = ("run", "states")


def reasons(plan: Plan, to_do: Sequence[Job]) -> list[str]:
    """Return one line for each reason why model jobs or probes have to run, with the number of such jobs.

    A job is left out if it only has to run because its training run or its extraction does.
    """
    folders_to_do = {job.folder for job in to_do}
    superseded = _superseded_folders(plan)
    counts: Counter[tuple[str, str]] = Counter()
    for job in to_do:
        upstream = {str(folder) for role in UPSTREAM_ROLES for folder in job.inputs_like(role)}
        if upstream & folders_to_do:
            continue
        if job.stage == "finetune":
            unit = "run"
        elif job.stage in GPU_STAGES:
            unit = "extraction"
        elif job.stage in PROBE_STAGES:
            unit = "probe"
        else:
            continue
        namesakes = superseded[job.stage, readable_part(job.key)]
        counts[_reason(plan, job, namesakes), unit] += 1
    return [f"{reason}, {counted(count, unit)}" for (reason, unit), count in counts.items()]


def _superseded_folders(plan: Plan) -> dict[tuple[str, str], list[Path]]:
    """Return the cached model jobs and probes that the plan does not use, by stage and readable name."""
    folders = defaultdict(list)
    for stage in (*GPU_STAGES, *PROBE_STAGES):
        used = {job.key for job in plan.jobs(stage)}
        for folder in (plan.results / "cache" / stage).glob("*"):
            if folder.name not in used:
                folders[stage, readable_part(folder.name)].append(folder)
    return folders


def _reason(plan: Plan, job: Job, namesakes: list[Path]) -> str:
    """Say how a job differs from the closest of the cached jobs with its name. The newest wins a tie."""
    if is_done(job):
        return "its weights were not kept, and an extraction needs them"
    candidates = []
    for folder in namesakes:
        with suppress(UserError, KeyError, NotADirectoryError):  # the folder holds no finished job of ours
            manifest = read_manifest(folder)
            if all(manifest["settings"].get(role) == job.settings.get(role) for role in UPSTREAM_ROLES):
                changes = _changes(plan, job, manifest)
                rank = (len(changes), -manifest["finished"])
                candidates.append((rank, "; ".join(changes)))
    if not candidates:
        return "new"
    _, reason = min(candidates, key=lambda candidate: candidate[0])
    return reason


def _changes(plan: Plan, job: Job, manifest: dict[str, Any]) -> list[str]:
    """Describe each difference between a job and the cached job that has this manifest."""
    old = manifest["settings"]
    new = job.settings
    if job.stage == "finetune" and "rows" in new and old["rows"] != new["rows"]:
        # `rows` is the key of a `training_set` job, so compare the settings of those jobs instead.
        old_rows = read_manifest(plan.results / "cache" / "training_set" / old["rows"])
        old = old | {"rows": old_rows["settings"]}
        new = new | {"rows": plan.job("training_set", new["rows"]).settings}
    changes = [_describe_change(job, *difference) for difference in _differences(old, new)]
    if manifest["stage_version"] != STAGES[job.stage].version:
        changes.append(f"shortcut-probe has a new version of {job.stage}")
    return list(dict.fromkeys(changes))


def _differences(old: Any, new: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted name, the old value and the new value wherever two nested mappings differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new | old:
            yield from _differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new:
        yield name, old, new


def _describe_change(job: Job, setting: str, old: Any, new: Any) -> str:
    """Word the change of one setting, which has a dotted name such as "training.epochs"."""
    section, _, rest = setting.partition(".")
    if setting.endswith("version"):
        return f"shortcut-probe has a new version of its {section if rest else 'data'}"
    if setting in ("code", "method.code", "method.needs"):
        return f"{job.context.code} changed"
    if setting in CAUSES:
        return CAUSES[setting]
    if section == "read_once" and setting not in CONFIG_KEYS:
        return CAUSES[section]
    return f"{_config_key(job, setting)}: {_shown(old)} → {_shown(new)}"


def _config_key(job: Job, setting: str) -> str:
    """Return the key of the config from which a job's setting comes."""
    section, _, rest = setting.partition(".")
    if rest.startswith("options."):  # of a method or a shortcut, whose options are under its name
        owner = job.settings[section]["name"]
        if section == "method":
            owner = f"own_methods.{owner}" if job.context.code else method_entry(owner).section
        elif "code" in job.settings[section]:  # only a user's cue has this
            owner = f"cues.{owner}"
        return f"{owner}.{rest.removeprefix('options.')}"
    if job.stage in ("probe", "conflict", "separability", "bag_of_words"):
        return f"probe.{setting}"
    return CONFIG_KEYS.get(setting, setting)


def _shown(value: Any) -> str:
    return "not set" if value is None else shortened(str(value))
