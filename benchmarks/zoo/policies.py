"""Try other thresholds for the audit's policy on the zoo's stored audits, without calling any model.

Only the first half of the zoo is used, since the frozen half is kept for testing. An audit gives more rows to
the cues that its own policy might fail, so confirm a choice with `make bench-audit`.
"""

import argparse
from collections import defaultdict
from dataclasses import fields
from pathlib import Path

from benchmarks.zoo.members import MEMBERS
from shortcut_probe import AuditResult
from shortcut_probe.auditing.policy.cues import SHORTCUT_STATUSES, Policy


def shortcut_names(audit: AuditResult, policy: Policy) -> list[str]:
    """Judge the audit's cues again under this policy, and name those that are then shortcuts."""
    return [
        cue.name
        for cue in audit.cues
        if cue.evidence and policy.judge(cue, cue.evidence)[0] in SHORTCUT_STATUSES
    ]


def main() -> None:
    """Print each model that the policy gets wrong, and then how many of each group it flags."""
    parser = argparse.ArgumentParser(description=__doc__)
    for threshold in fields(Policy):
        parser.add_argument(f"--{threshold.name}", type=float, default=threshold.default)
    policy = Policy(**vars(parser.parse_args()))
    is_flagged = defaultdict(list)  # for each member, by its group
    for member in MEMBERS:
        file = Path("results/zoo", member.name, "audit/audit.json")
        if member.is_held_out or not file.exists():
            continue
        names = shortcut_names(AuditResult.load(file), policy)
        is_flagged[member.group].append(bool(names))
        if bool(names) == (member.group == "honest"):
            print(f"{member.name}: {'; '.join(names) or 'no shortcut'}")
    for group, flags in is_flagged.items():
        print(f"{group}: {sum(flags)} of {len(flags)} have a shortcut.")


if __name__ == "__main__":
    main()
