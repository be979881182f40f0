"""Runs the agents of steps, with Strands. Only an executor imports this."""
