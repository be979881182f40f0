"""An offline stack is thrown away, so the receipts under runs/ are what holds a batch's id."""

from collections.abc import Sequence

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
