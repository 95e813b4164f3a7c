"""Judging whether an input is like those that a bundle was trained on."""
