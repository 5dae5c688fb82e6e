"""Whether a study's runs can stand in one table, and what a reader of that table should know."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shortcut_probe.errors import UserError


def check_provenance(manifests: Sequence[dict[str, Any]]) -> tuple[list[str], dict[str, Any]]:
    """Warnings, and facts for the manifest. Refuses results from two commits of one model or source."""
    seen: dict[str, set[str]] = defaultdict(set)
    for manifest in manifests:
        for package, version in manifest["packages"].items():
            seen[f"versions of {package}"].add(version)
        # Early snapshots are read in fp32 on purpose, whatever their run's precision.
        is_early = manifest["stage"] == "extract_snapshots" and manifest["settings"].get("fp32_snapshots")
        if "precision" in manifest and not is_early:
            seen["precisions"].add(manifest["precision"])
    warnings = [
        f"The runs were made with different {what} ({', '.join(sorted(values))}), so small differences "
        "between them may come from that."
        for what, values in seen.items()
        if len(values) > 1
    ]
    facts = {
        "commits": _commits(manifests),
        "devices": sorted({manifest["device"] for manifest in manifests if "device" in manifest}),
        "precisions": sorted(seen["precisions"]),
    }
    return warnings, facts


def _commits(manifests: Sequence[dict[str, Any]]) -> list[list[str]]:
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for manifest in manifests:
        for _, name, commit in manifest["commits"]:
            examples[name].setdefault(commit, f"{manifest['stage']}/{manifest['key']}")
    for name, commits in examples.items():
        if len(commits) > 1:
            found = "; ".join(f"{commit} in {key}" for commit, key in commits.items())
            raise UserError(
                f"The runs use different commits of {name} ({found}), so they cannot be compared. Set its "
                "`revision` to one commit, or delete the other commit's folders from the cache."
            )
    return [
        list(entry) for entry in sorted({tuple(e) for manifest in manifests for e in manifest["commits"]})
    ]


def data_notes(manifests: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(note for manifest in manifests for note in manifest["notes"]))
