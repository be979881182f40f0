"""Turns a log into records: one for each entry, however many lines it takes.

`files` cuts the text into pieces, with `tables` for CSV and `batches` for JSON. `pieces` takes off
what wraps each one, `heads` and `times` read what is left, and `records` joins the pieces up.
"""

from surestep_reference.incident.logs.files import MAX_LINES
from surestep_reference.incident.logs.records import Log, Record, lines_of, read_log

__all__ = ["MAX_LINES", "Log", "Record", "lines_of", "read_log"]
