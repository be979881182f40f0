"""Experiments on a workflow: chaos campaigns and probes."""
