"""Writes a row for each item, as JSON Lines or as CSV in which no text can become a formula."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from surestep.batches.records import Row
from surestep.batches.request_file import Line
from surestep_cli.problem import BadInput

# A cell begins at the start, and also after these marks in a spreadsheet that splits on them.
FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])""")


def check_results_path(path: Path, requests: Path) -> None:
    """Before the batch starts, and not after it has run for hours."""
    if path.suffix.lower() not in (".jsonl", ".csv"):
        raise BadInput(f"--out {path} must end in .jsonl or .csv.")
    if path.exists() and path.samefile(requests):
        raise BadInput(f"--out {path} is the file of requests: name another.")
    if path.is_dir() or not path.parent.is_dir():
        raise BadInput(f"--out {path} must be a file in a folder that exists.")


def write_results(path: Path, rows: Iterable[Row], lines: Sequence[Line]) -> None:
    """Each row gains its request, and has its line in the user's file, not in the upload."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file) if path.suffix.lower() == ".csv" else None
        if table:
            table.writerow([*Row.model_fields, "request"])
        for row in rows:
            line = lines[row.item - 1]
            fields = row.model_dump() | {"line": line.number}
            if table:
                # In JSON a semicolon can be escaped, so the request stays exactly what it was.
                cells = [*map(str, fields.values()), line.text.replace(";", r"\u003b")]
                table.writerow(FORMULA.sub(r"\1'", cell) for cell in cells)
            else:
                whole = fields | {"request": json.loads(line.text)}
                file.write(json.dumps(whole, ensure_ascii=False) + "\n")
