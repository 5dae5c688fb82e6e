"""Showing whether a model is repaired, on rows that nothing was trained or chosen on.

`evaluation` prepares the texts, `scores` scores a model on them, and `trial` sets a new model beside the
original. `conclusion` words the outcome, and `no_repair` does the same where no model is trained. The
thresholds are in `repairing.criteria`.
"""
