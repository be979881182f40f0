"""The tasks. Each loads the state, does one thing, asks the core, and stores what it says."""
