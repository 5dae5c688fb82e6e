"""The built-in methods that keep a model from relying on a shortcut. docs/methods.md compares them.

A *cue* is the feature of a text that could serve as a shortcut, such as upper case. A *group* is the rows
that share a label and a value of the cue. The *pool* is a small set of extra rows in which the cue is
independent of the label.
"""
