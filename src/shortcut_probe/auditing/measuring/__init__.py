"""The audit's second step: estimating the model's accuracy, and each cue's effect on it.

Nothing here decides what a number means, and nothing here imports `policy`.
"""
