"""What an audit does differently for a judge or a scorer, whose rows are pairs of answers to a prompt.

Its cues are a short fixed list, so nothing has to be discovered. They are measured by the same estimator as a
classifier's cues, and judged, gated and reported by the same policy and result.
"""
