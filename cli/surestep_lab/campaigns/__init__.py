"""Chaos campaigns that grade from the backend itself."""
