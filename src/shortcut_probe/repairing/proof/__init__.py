"""Showing whether a model is repaired, on rows that nothing was trained or chosen on.

`evaluation` prepares the texts, `scores` scores a model on them, and `conclusion` words the outcome.
`no_repair` does the same where no model is trained. The thresholds are in `repairing.criteria`.
"""
