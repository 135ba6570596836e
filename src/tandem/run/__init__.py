"""Collecting, learning in cycles, evaluating, logging and storing. Nothing here knows an algorithm."""
