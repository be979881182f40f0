"""A seeded simulation of whole runs, on the real core and tasks. See docs/simulation.md."""
