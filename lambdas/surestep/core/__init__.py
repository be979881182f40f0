"""Every choice of what happens next, with no I/O. Read `decide.py`, and then `rules.py`."""
