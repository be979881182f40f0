"""Fenced writes to tables that already exist, with the fence in a side table."""
