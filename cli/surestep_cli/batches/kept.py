"""What is kept of batches under runs/. An offline stack is thrown away, so this holds its ids."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from surestep.batches.lines import Line, fingerprint
from surestep.batches.plan import Identity, another_file
from surestep.batches.records import run_id_of
from surestep.core.receipt import receipt_key
from surestep_cli.batches.deployed import DeployedBatch
from surestep_cli.problem import BadInput
from surestep_cli.receipt_file import RUNS, kept_path


def hold_id(id: str, workflow: str, lines: Sequence[Line]) -> None:
    mine = Identity(workflow=workflow, requests=fingerprint(lines)).model_dump_json()
    path = RUNS / f"{id}.batch"
    if not path.exists():
        RUNS.mkdir(exist_ok=True)
        path.write_text(mine)
    elif path.read_text() != mine:
        raise BadInput(f"Nothing was started: {another_file(id)}.")


def check_not_edited(file: Path, stack: str, id: str, lines: Sequence[Line]) -> None:
    """A file that is corrected and given again would be a new batch, and do its requests twice."""
    if not (path := _last_batch_of(file, stack)).exists():
        return
    earlier, *digests = path.read_text().split()
    if earlier != id and (again := {line.digest[:16] for line in lines} & set(digests)):
        raise BadInput(
            f"Nothing was started: {file} has changed since it was the batch {earlier}, and "
            f"{len(again):,} of its requests were in that. Put only the new ones in a file or, to "
            "do them all again, give a new --id."
        )


def note_file(file: Path, stack: str, id: str, lines: Sequence[Line]) -> None:
    path = _last_batch_of(file, stack)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([id, *(line.digest[:16] for line in lines)]))


def _last_batch_of(file: Path, stack: str) -> Path:
    name = hashlib.sha256(bytes(file.resolve())).hexdigest()[:16]
    return kept_path(name, stack).with_suffix(".batch-file")


def restore_receipts(batch: DeployedBatch, items: int) -> None:
    for run_id in (run_id_of(batch.id, item) for item in range(1, items + 1)):
        if (path := kept_path(run_id)).exists():
            batch.s3.put_object(
                Bucket=batch.bucket, Key=receipt_key(run_id), Body=path.read_bytes()
            )


def keep_receipt(batch: DeployedBatch, item: int) -> None:
    run_id = run_id_of(batch.id, item)
    if not (path := kept_path(run_id)).exists():
        stored = batch.s3.get_object(Bucket=batch.bucket, Key=receipt_key(run_id))
        path.write_bytes(stored["Body"].read() + b"\n")
