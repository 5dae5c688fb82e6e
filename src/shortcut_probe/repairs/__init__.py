"""Repairs of a frozen model: arrays in, a head out."""
