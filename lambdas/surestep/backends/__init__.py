"""Writes to a user's own tables that land once or never. `fence.py` has the rules."""
