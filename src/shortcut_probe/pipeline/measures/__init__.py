"""The stages that measure stored hidden states. None of them loads a model.

entanglement    `probe` (CDRE), `own_metric` and `repair`
conflict        `conflict`: linear separability where the cue conflicts, and "head or encoder"
separability    `separability` (LS on an evaluation set), `bag_of_words`, `project` and `few_labels`
"""
