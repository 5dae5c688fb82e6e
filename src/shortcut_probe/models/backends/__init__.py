"""The implementations of `Predictor`: one for each kind of model that can be audited.

classifier.py has transformers sequence classifiers, and prompted.py has language models. function.py has
any Python function or object, with the help of answers.py and estimators.py.
"""
