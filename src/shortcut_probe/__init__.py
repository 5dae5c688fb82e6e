"""Measure whether a text classifier leans on a shortcut, and what repairs it."""
