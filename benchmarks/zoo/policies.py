"""Tries other numbers for the policy on the stored audits of the first half. It asks no model anything.

An audit gives more rows to the cues that its policy might fail, so confirm a choice with `make bench-audit`.
"""

import argparse
from collections import Counter
from dataclasses import fields
from pathlib import Path

from benchmarks.zoo.members import MEMBERS
from shortcut_probe import AuditResult
from shortcut_probe.auditing.policy import LEARNED, SENSITIVE, Policy


def shortcuts(audit: AuditResult, policy: Policy) -> list[str]:
    return [
        cue.name
        for cue in audit.cues
        if cue.evidence and policy.judge(cue, cue.evidence)[0] in (LEARNED, SENSITIVE)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for number in fields(Policy):
        parser.add_argument(f"--{number.name}", type=float, default=number.default)
    policy, flagged, counts = Policy(**vars(parser.parse_args())), Counter[str](), Counter[str]()
    for member in MEMBERS:
        if not member.is_frozen and (file := Path("results/zoo", member.name, "audit/audit.json")).exists():
            found = shortcuts(AuditResult.load(file), policy)
            counts[member.group], flagged[member.group] = (
                counts[member.group] + 1,
                flagged[member.group] + bool(found),
            )
            if bool(found) == (member.group == "honest"):
                print(f"{member.name}: {'; '.join(found) or 'no shortcut'}")
    for group, count in counts.items():
        print(f"{group}: {flagged[group]} of {count} have a shortcut.")


if __name__ == "__main__":
    main()
