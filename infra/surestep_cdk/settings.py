"""Deploy-time settings, read from CDK context: `cdk deploy -c chaos=true`."""

from difflib import get_close_matches
from typing import Self

from aws_cdk import RemovalPolicy
from constructs import Construct
from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from surestep.aws.settings import PREFIX
from surestep.core.limits import Limits

_EMAIL = r"^([^@\s]+@[^@\s]+\.[^@\s]+)?$"


class SettingsError(Exception):
    """Synth cannot go on with these settings. The message says what to change."""


class Settings(Limits):
    """What `-c NAME=VALUE`, or "context" in cdk.json, can set: these fields and those of `Limits`.

    CDK does not remember a `-c`. A later deploy without it goes back to the default.
    """

    stage: str = Field(
        "", pattern=r"^[A-Za-z0-9-]{0,16}$", description="up to 16 letters, digits or hyphens"
    )
    model: str = Field("", description="a Bedrock model or inference profile id")
    chaos: bool = Field(False, description="whether requests may inject faults")
    keep_data: bool = Field(True, description="whether data outlives cdk destroy")
    check_network: bool = Field(True, description="whether synth judges a VPC that the app makes")
    # A trip's run can keep three functions busy, and the batch one more. A new account has ten.
    batch_concurrency: int = Field(2, ge=1, le=500, description="runs of one batch at once")
    alarm_email: str = Field("", pattern=_EMAIL, description="an email address")
    approver_email: str = Field("", pattern=_EMAIL, description="an email address")

    @model_validator(mode="after")
    def _a_question_fits(self) -> Self:
        if self.approval_seconds > self.waiting_seconds:
            raise ValueError(
                f"approval_seconds is over waiting_seconds ({self.waiting_seconds}): raise that too"
            )
        return self

    @classmethod
    def of(cls, scope: Construct) -> Self:
        """The app's settings. Raises SettingsError for a bad value or a misspelt name."""
        context = scope.node.get_all_context()
        for key in context.keys() - cls.model_fields.keys():
            # Other keys may be the app's own, but a near miss would be ignored silently.
            near = get_close_matches(key.lower(), cls.model_fields, 1, cutoff=0.8)
            if near and abs(len(key) - len(near[0])) <= 1:
                raise SettingsError(f"-c {key} is not a setting. Did you mean {near[0]}?")
        try:
            return cls.model_validate({k: v for k, v in context.items() if k in cls.model_fields})
        except ValidationError as error:
            raise SettingsError(" ".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, error: ErrorDetails) -> str:
        if not error["loc"]:
            return f"{error['msg'].removeprefix('Value error, ')}."
        name = str(error["loc"][0])
        meaning = cls.model_fields[name].description
        if error["type"] == "string_pattern_mismatch":
            return f"-c {name}={error['input']} must be {meaning}."
        return f"-c {name}={error['input']} ({meaning}): {error['msg'].lower()}."

    @property
    def removal_policy(self) -> RemovalPolicy:
        return RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE if self.keep_data else RemovalPolicy.DESTROY

    def environment(self) -> dict[str, str]:
        names = (*Limits.model_fields, "chaos")
        return {PREFIX + name.upper(): str(getattr(self, name)) for name in names}
