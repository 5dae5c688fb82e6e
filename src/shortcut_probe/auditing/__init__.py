"""The `audit` command, which tests whether a text classifier leans on shortcuts.

A cue is something that a text has or lacks, such as a word, a topic or a letter case. A shortcut is a cue
that sways the model although it should not decide the label. `run.py` takes an audit through four steps:

1. Discover: `finding.py` finds candidate cues, and `shortlist.py` chooses those that are worth measuring.
2. Measure: `measuring/` estimates the model's accuracy and each cue's effect on it. It decides nothing.
3. Judge: `judging/` gives each cue its line in the result. The rules for every status, for the outcome and
   for the exit code are in `policy/`.
4. Locate: `locating/` tests whether a fault lies in the model's head or in its encoder.

`reading/` opens the user's files. `result.py` holds what the audit found, and `reporting/` puts that into
words.
"""
