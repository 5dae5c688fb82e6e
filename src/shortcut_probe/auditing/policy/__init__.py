"""The rules that turn an audit's evidence into statuses, an outcome and an exit code.

`cues.py` judges one cue, `doubts.py` says when a pass could not be trusted, and `outcome.py` judges the whole
audit. None of them calls the model. docs/verdicts.md gives the same rules in words.
"""

from shortcut_probe.auditing.policy.cues import EXPECTED as EXPECTED  # FORWARD
from shortcut_probe.auditing.policy.cues import FOR_REVIEW as FOR_REVIEW  # FORWARD
from shortcut_probe.auditing.policy.cues import POLICY as POLICY  # FORWARD
