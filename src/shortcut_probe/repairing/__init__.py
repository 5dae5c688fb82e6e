"""The `repair` and `compare` commands: from a model with shortcuts to one without, and the proof of it.

`run` leads a repair from start to end, and `case` and `offer` hold its main parts together:

1. `steps` has the ways of making a candidate model. They train on rows that `splits`, `groups` and
   `corrected` prepare for the cues that `targets` selects.
2. `choice` tries the steps in turn, and picks a winner on the validation rows.
3. `adapting` trains that winner, or else the user's model, on any labels from production.
4. `proof` scores the winner on the test rows, and words the outcome.

Every threshold that decides whether a model counts as repaired is in `criteria`.
"""
