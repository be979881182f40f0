"""S3 objects named by their checksum, moved through a temporary file to bound memory."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from botocore.exceptions import BotoCoreError, ClientError

from surestep import aws_clients
from surestep.payloads.errors import CorruptPayload, PayloadTooLarge, StorageFailed, UnknownPointer

CHUNK = 256 * 1024
_IN_MEMORY = 8_000_000


@dataclass(frozen=True)
class Blobs:
    bucket: str
    prefix: str
    name: Callable[[str], str]
    """From an object's SHA-256 to its name."""

    max_bytes: int
    client: Any

    def put(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Store the chunks as one object, and return its name and size."""
        checksum, size = hashlib.sha256(), 0
        with SpooledTemporaryFile(_IN_MEMORY) as file:
            for chunk in chunks:
                size += len(chunk)
                self.admit(size)
                checksum.update(chunk)
                with _storage("stored"):
                    file.write(chunk)
            name = self.name(checksum.hexdigest())
            with _storage("stored"):
                file.seek(0)
                # One request: a failed multipart upload needs a permission of its own to abort.
                self._s3.put_object(Bucket=self.bucket, Key=self.prefix + name, Body=file)
        return name, size

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Checked in full first, so that a reader who stops early has still read true data."""
        checksum = hashlib.sha256()
        with SpooledTemporaryFile(_IN_MEMORY) as file:
            with _storage("read"):
                body = self._s3.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"]
                for chunk in body.iter_chunks(CHUNK):
                    checksum.update(chunk)
                    file.write(chunk)
                file.seek(0)
            if self.name(checksum.hexdigest()) != name:
                raise CorruptPayload("The payload fails its checksum. Fetch the data again.")
            yield file

    def admit(self, size: int) -> None:
        if size > self.max_bytes:
            raise PayloadTooLarge(
                f"The data is over the limit of {self.max_bytes:,} bytes. Ask for less."
            )

    @property
    def _s3(self) -> Any:
        # Made on first use: most invocations never store anything.
        return self.client or aws_clients.client("s3")


@contextmanager
def _storage(verb: str) -> Iterator[None]:
    try:
        yield
    except (ClientError, BotoCoreError, OSError) as error:
        if isinstance(error, ClientError) and error.response["Error"].get("Code") == "NoSuchKey":
            raise UnknownPointer(
                "This run has no such payload. Copy the pointer exactly, or fetch the data again."
            ) from error
        raise StorageFailed(f"The payload could not be {verb}.") from error
