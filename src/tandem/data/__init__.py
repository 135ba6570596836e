"""Logs, from tables or recorded episodes to checked arrays."""
