"""The rules that turn an audit's evidence into statuses, an outcome and an exit code.

`cues.py` judges one cue, `doubts.py` says when a pass could not be trusted, and `outcome.py` judges the whole
audit. None of them calls the model. docs/verdicts.md gives the same rules in words.
"""
