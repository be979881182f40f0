"""Reads the backend. It cannot write there, and imports Strands only if the workflow does."""

from surestep.handlers.tasks import handler_for

handler = handler_for("verifier")
