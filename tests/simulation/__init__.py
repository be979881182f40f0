"""A seeded simulation of whole runs, on the real core and tasks. See README.md here."""
