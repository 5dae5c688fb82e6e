"""What text from production (--unlabelled) shows about a model, with few labels or none.

`run.py` is the entry. `novelty.py` tests whether the text is of the same kind as the labelled rows. If it is,
`ridge.py` reads evidence about each text's label from its words. From that evidence, `links.py` tests whether
each cue still goes with its label, `cause.py` finds the cue behind a change, and `forecast.py` estimates the
model's accuracy. `labelling.py` picks a few texts for the user to label, and uses those labels.
`moved_cues.py` finds the cues whose shares have changed, and `drift.py` measures what that costs.
"""
