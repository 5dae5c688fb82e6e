"""Hugging Face models as sequence classifiers."""
