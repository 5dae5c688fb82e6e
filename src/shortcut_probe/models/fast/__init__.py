"""The fast ways to run a classifier, for training and for extracting hidden states.

classifier.py is the entry point. It tries packing and the skipping of unread tokens on each model, and uses
them only where they give the results of plain transformers.
"""
