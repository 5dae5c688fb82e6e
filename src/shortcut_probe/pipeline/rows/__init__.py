"""The stages that choose the rows on which a model is trained, scored and probed.

plain_sets    `training_set` and `evaluation_set`: rows as a source has them
dataset       `dataset`: the rows of a run that has a cue; `cue_sets` draws them
"""
