"""Plots, reports, videos and exported policies."""
