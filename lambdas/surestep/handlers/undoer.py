"""Undoes a step, under a role of its own."""

from surestep.handlers.tasks import handler_for

handler = handler_for("undoer")
