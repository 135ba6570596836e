"""Environments behind one interface, with one adapter file for each package."""
