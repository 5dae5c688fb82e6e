"""The stages that choose the rows on which a model is trained, scored and probed.

plain_sets    `training_set` and `evaluation_set`: rows as a source has them
dataset       `dataset`: the rows of a run that has a cue
cue_sets      draws the sets that `dataset` stores, with the help of the three modules below
splits        sorts a source's rows by their use, and shuffles them
set_makers    gets rows with a wanted value of the cue, by editing or by choosing
held_out      draws the balanced rows that are not trained on
"""
