"""The commands that need the reference workflows."""
