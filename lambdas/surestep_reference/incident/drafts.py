"""Where a draft waits, unpublished: one expiring item for each run."""

import hashlib
import os
import time
from typing import Any

from surestep import Context, FencedTable
from surestep_reference.incident.findings import Draft

# As long as the payloads that a draft is checked against, which outlast any run.
KEEP_SECONDS = 14 * 86_400


class Drafts(FencedTable):
    def __init__(self) -> None:
        super().__init__(os.environ["DRAFTS_TABLE"])

    def stage(self, ctx: Context, draft: Draft) -> bool:
        return self.write(ctx, {"draft": draft.model_dump_json(), "expires_at": _expiry()})

    def staged(self, ctx: Context, sha256: str | None = None) -> Draft:
        """The step's draft; given a checksum, only if it is still that one."""
        (row,) = self.rows(ctx)
        if sha256 not in (None, _checksum(row)):
            raise LookupError("The staged draft is not the one that was checked.")
        return Draft.model_validate_json(row["draft"])

    def undo(self, ctx: Context) -> None:
        super().undo(ctx)
        # A tombstone over nothing has no expiry yet.
        self.table.update_item(
            Key=self.key(ctx),
            UpdateExpression="SET expires_at = :expiry",
            ExpressionAttributeValues={":expiry": _expiry()},
        )

    def evidence(self, record: dict[str, Any]) -> dict[str, Any]:
        """The checksum ties the review and the report to this very draft."""
        findings = Draft.model_validate_json(record["draft"]).findings
        return {
            "sha256": _checksum(record),
            "findings": len(findings),
            "counts": [finding.count for finding in findings],
            "revisions": int(record["attempt"]) - 1,
        }


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(record["draft"].encode()).hexdigest()


def _expiry() -> int:
    return int(time.time()) + KEEP_SECONDS
