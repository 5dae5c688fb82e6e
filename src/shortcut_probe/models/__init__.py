"""Everything that opens or runs a model. It serves two kinds of caller.

An audit or a repair sees any model as a `Predictor` (predictor.py). opening.py turns the user's argument into
one of the predictors in backends/, and caching.py wraps that so that no text is asked about twice.

Training and the extraction of hidden states load a checkpoint with loading.py, and run it through the
`Classifier` in fast/, which packs several texts into each row of a batch.
"""
