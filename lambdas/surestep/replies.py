"""What a tool answers: a terminal state that says what happened and whether to try again."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from surestep.secrets import redact, redact_data


class Refused(Exception):
    """The work was definitely not done. Unlike other errors, its message reaches the model.

    With `final=True`, as for a declined card, it is not tried again.
    """

    final = False

    def __init__(self, *args: object, final: bool = False) -> None:
        super().__init__(*args)
        self.final = final

    def __str__(self) -> str:
        return redact(super().__str__())


class Reply(BaseModel):
    """A tool's answer. Return it from a tool, and Strands sends it to the model as JSON."""

    status: Literal["SUCCESS", "FAILED", "PENDING"]
    message: str
    retry: bool | None = Field(default=None, exclude_if=lambda value: value is None)
    data: Any = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _failure_tells_no_secret(self) -> Self:
        if self.status == "FAILED":
            self.message, self.data = redact(self.message), redact_data(self.data)
        return self

    @classmethod
    def success(cls, message: str, data: Any = None) -> Self:
        """The work is done. From a write, it says that the backend accepted it."""
        return cls(status="SUCCESS", message=message, data=data)

    @classmethod
    def failed(cls, message: str, *, retry: bool = False) -> Self:
        """It went wrong. A write is then in doubt: raise `Refused` if nothing was written."""
        return cls(status="FAILED", message=message, retry=retry)

    @classmethod
    def pending(cls, message: str, data: Any = None) -> Self:
        """It has not finished, so the model may call again without being blocked as a loop."""
        return cls(status="PENDING", message=message, retry=True, data=data)
