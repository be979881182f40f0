"""What an incident run is asked: a question, and the logs that may answer it."""

from collections import Counter
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_SOURCES = 10


class Source(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    name: str = Field(min_length=1, max_length=80)
    uri: str = Field(min_length=1, max_length=1024)
    """A key in the payload bucket, or s3://BUCKET/KEY."""

    @field_validator("uri")
    @classmethod
    def _is_in_s3(cls, uri: str) -> str:
        scheme, has_scheme, path = uri.partition("://")
        bucket, _, key = path.partition("/")
        if has_scheme and not (scheme == "s3" and bucket and key):
            raise ValueError("must be a key in the payload bucket, or s3://BUCKET/KEY")
        return uri


class IncidentRequest(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    question: str = Field(min_length=1, max_length=2000)
    sources: list[Source] = Field(min_length=1, max_length=MAX_SOURCES)
    min_sources: int | None = Field(None, ge=1, strict=True)
    """How many sources must be usable. All of them, if left out."""

    review: bool = Field(False, strict=True)
    """Whether a reviewer agent may veto a draft that code has passed."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        ((name, times),) = Counter(source.name for source in self.sources).most_common(1)
        if times > 1:
            raise ValueError(f"{times} sources are named {name!r}: give each its own name")
        if self.min_sources and self.min_sources > len(self.sources):
            raise ValueError(f"min_sources is more than the {len(self.sources)} given in sources")
        return self
