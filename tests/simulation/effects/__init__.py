"""Runs of effects, planned or called by an agent, on records that others change too."""
