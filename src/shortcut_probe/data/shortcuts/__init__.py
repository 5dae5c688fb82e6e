"""Cues that can predict the label.

A cue has the value 0 or 1, and each value points at some of the classes.
"""
