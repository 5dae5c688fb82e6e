"""Why a study's jobs have to run: how each differs from the most similar one in the cache."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from shortcut_probe.errors import UserError, counted, shortened
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES, STAGES
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest
from shortcut_probe.training.registry import method_entry

# From the start of a setting's name to the start of the config's key.
KEYS = {
    "read_once.probe": "sizes.probe",
    "read_once.track": "sizes.track",
    "extra_snapshots": "snapshots.steps",
    "eval": "sizes.eval",
    "track": "sizes.track",
    "rows.rows": "sizes.train",
    "deep_fraction": "probe.deep_fraction",
}
# Settings whose values would mean nothing to a reader.
CAUSES = {
    "model": "the model's files or revision changed",
    "source": "the source's rows changed",
    "rows.source": "the source's rows changed",
    "rows": "the evaluation sets changed",
    "shortcut.code": "what the cue's functions return changed",
    "read_once": "`keep`, or what is read from the snapshots, changed",
    "readings": "other states are needed",
}


def reasons(plan: Plan, to_do: Sequence[Job]) -> list[str]:
    """A job that only follows from another is not listed."""
    again, found = {job.folder for job in to_do}, Counter[tuple[str, str]]()
    earlier = _Earlier(plan)
    for job in to_do:
        follows = any(str(folder) in again for role in ("run", "states") for folder in job.inputs_like(role))
        if job.stage in (*GPU_STAGES, *PROBE_STAGES) and not follows:
            unit = "run" if job.stage == "finetune" else "extraction" if job.stage in GPU_STAGES else "probe"
            found[earlier.reason(job), unit] += 1
    return [f"{reason}, {counted(count, unit)}" for (reason, unit), count in found.items()]


class _Earlier:
    def __init__(self, plan: Plan) -> None:
        self._cache = plan.results / "cache"
        self._plan, self._by_name = plan, defaultdict(list)
        for stage in (*GPU_STAGES, *PROBE_STAGES):
            used = {job.key for job in plan.jobs(stage)}
            for folder in (self._cache / stage).glob("*"):
                if folder.name not in used:
                    self._by_name[stage, readable_part(folder.name)].append(folder)

    def reason(self, job: Job) -> str:
        if is_done(job):
            return "its weights were not kept, and an extraction needs them"
        options = []
        for folder in self._by_name[job.stage, readable_part(job.key)]:
            with suppress(UserError, KeyError, NotADirectoryError):
                manifest = read_manifest(folder)
                if all(
                    manifest["settings"].get(role) == job.settings.get(role) for role in ("run", "states")
                ):
                    options.append((self._changes(job, manifest), -manifest["finished"]))
        return (
            "; ".join(min(options, key=lambda option: (len(option[0]), option[1]))[0]) if options else "new"
        )

    def _changes(self, job: Job, manifest: dict[str, Any]) -> list[str]:
        then, now = manifest["settings"], job.settings
        if job.stage == "finetune" and "rows" in now and then["rows"] != now["rows"]:
            then = then | {"rows": read_manifest(self._cache / "training_set" / then["rows"])["settings"]}
            now = now | {"rows": self._plan.job("training_set", now["rows"]).settings}
        lines = [_line(job, *change) for change in _differences(then, now)]
        if manifest["stage_version"] != STAGES[job.stage].version:
            lines.append(f"shortcut-probe has a new version of {job.stage}")
        return list(dict.fromkeys(lines))


def _differences(then: Any, now: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(then, dict) and isinstance(now, dict):
        for key in dict.fromkeys([*now, *then]):
            yield from _differences(then.get(key), now.get(key), f"{name}.{key}".lstrip("."))
    elif then != now:
        yield name, then, now


def _line(job: Job, name: str, then: Any, now: Any) -> str:
    section, _, rest = name.partition(".")
    if name.endswith("version"):
        return f"shortcut-probe has a new version of its {section if rest else 'data'}"
    if name in ("code", "method.code", "method.needs"):
        return f"{job.context.code} changed"
    if cause := CAUSES.get(name) or (section == "read_once" and name not in KEYS and CAUSES[section]):
        return cause
    if rest.startswith("options."):
        own = job.settings[section]["name"]
        if section == "method":
            own = f"own_methods.{own}" if job.context.code else method_entry(own).section
        elif "code" in job.settings[section]:
            own = f"cues.{own}"
        name = f"{own}.{rest.removeprefix('options.')}"
    elif job.stage in ("probe", "separability", "bag_of_words"):
        name = f"probe.{name}"
    elif name in ("probe", "pool", "validation", "snapshots"):
        name = "snapshots.count" if name == "snapshots" else f"sizes.{name}"
    return f"{KEYS.get(name, name)}: {_value(then)} → {_value(now)}"


def _value(value: Any) -> str:
    return "not set" if value is None else shortened(str(value))
