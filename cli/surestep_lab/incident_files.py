"""An incident's files on the laptop: logs to upload before the run, and the report after it."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from surestep.core.receipt import Receipt
from surestep_cli import terminal
from surestep_cli.deployment import Deployment
from surestep_cli.extras import Files
from surestep_cli.problem import BadInput
from surestep_reference.incident.request import MAX_SOURCES
from surestep_reference.incident.sources import MAX_SOURCE_BYTES, UPLOADS

WORKFLOW = "incident"


@dataclass
class IncidentFiles(Files):
    """Keyed by content, so the same files make the same request and changed ones do not."""

    files: dict[str, tuple[Path, bytes]] = field(default_factory=dict)

    def take_from(self, request: Any, folder: Path) -> None:
        """Give each source that is a local file, here or in `folder`, its key in the bucket."""
        sources = request.get("sources") if isinstance(request, dict) else None
        if not isinstance(sources, list) or len(sources) > MAX_SOURCES:
            return  # What is wrong with a request is the state machine's to say.
        for source in sources:
            uri = source.get("uri") if isinstance(source, dict) else None
            if isinstance(uri, str) and "://" not in uri:
                source["uri"] = self._key(uri, folder)

    def send(self, deployment: Deployment) -> None:
        for key, (path, content) in self.files.items():
            bucket = deployment.bucket(WORKFLOW)
            deployment.client("s3").put_object(Bucket=bucket, Key=key, Body=content)
            terminal.say(f"Uploaded {path} ({len(content):,} bytes)")

    def keep(self, receipt: Receipt, path: Path, deployment: Deployment | None) -> None:
        """Put a verified run's report beside its receipt, if that vouches for its bytes."""
        if (receipt.workflow, receipt.status) != (WORKFLOW, "verified"):
            return
        evidence, path = receipt.steps[-1].evidence, path.with_suffix(".md")
        try:
            if deployment:
                bucket, key = evidence["uri"].removeprefix("s3://").split("/", 1)
                report = deployment.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
            else:
                report = path.read_bytes()
            if hashlib.sha256(report).hexdigest() != evidence["sha256"]:
                terminal.note(
                    f"The report of {receipt.run_id} has been changed since it was verified."
                )
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(report)
        except (ClientError, BotoCoreError, OSError) as error:
            # The run's outcome is known, so the exit code must still be the receipt's.
            terminal.note(f"The report of {receipt.run_id} could not be kept at {path}: {error}")
            return
        terminal.say(f"Report: {path}")

    def _key(self, uri: str, folder: Path) -> str:
        name = os.path.expanduser(uri.strip())
        path = next(filter(os.path.isfile, (folder / name, Path(name))), None)
        if not path:
            terminal.say(f"{uri} is no local file, so it is taken as a key in the payload bucket.")
            return uri
        try:
            with path.open("rb") as file:
                content = file.read(MAX_SOURCE_BYTES + 1)
        except OSError as error:
            raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
        if len(content) > MAX_SOURCE_BYTES:
            raise BadInput(f"{path} is over the limit of {MAX_SOURCE_BYTES:,} bytes for a source.")
        key = UPLOADS + hashlib.sha256(content).hexdigest()
        self.files[key] = path, content
        return key
