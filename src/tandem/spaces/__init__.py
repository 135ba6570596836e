"""Gymnasium spaces, and the translation between raw values and what networks read and write."""
