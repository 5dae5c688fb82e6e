"""Labelled rows: where they come from, their shortcuts, and their splits."""
