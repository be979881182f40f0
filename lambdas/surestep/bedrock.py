"""Bedrock model ids. Synth and `surestep doctor` both need these, and the doctor has no CDK."""

import re
from typing import Any

DEFAULT_MODEL = "amazon.nova-2-lite-v1:0"
# The model id that the offline stack answers to. Bedrock has no such model.
SCRIPTED_MODEL = "scripted"
# The regions from which the default model has a profile that stays in their own geography.
DEFAULT_PROFILES = {
    "us": ("us-east-1", "us-east-2", "us-west-1", "us-west-2"),
    "eu": ("eu-central-1", "eu-north-1", "eu-south-1", "eu-south-2", "eu-west-1", "eu-west-3"),
    "jp": ("ap-northeast-1",),
}
# Each kind of profile, and how the names of the regions that may be able to call it begin.
PROFILE_SOURCES = {
    "global": ("",),
    "us": ("us-", "ca-", "mx-"),
    "us-gov": ("us-gov-",),
    "ca": ("ca-",),
    "eu": ("eu-", "il-", "me-"),
    "apac": ("ap-", "me-"),
    "jp": ("ap-northeast-",),
    "au": ("ap-southeast-",),
    "in": ("ap-south-",),
}
# Refusals that no other attempt will get past: how providers word each, and what to do about it.
REMEDIES = {
    r"operation not allowed|account is not authorized|account is currently being verified": (
        "AWS has not yet authorised this account for Bedrock, so no other model will work either: "
        "open a case with AWS Support."
    ),
    r"(n.t|not) support (tool use|tools)": "Choose a model that can call tools.",
    r"(n.t|not) support system messages": "Choose a model that takes a system prompt.",
    r"maximum tokens you requested exceeds|max_(completion_)?tokens is too large": (
        "Lower the setting reply_tokens to this model's limit."
    ),
    r"unsupported countries": "This model is not offered in the account's country: choose another.",
    r"model identifier is invalid|on-demand throughput": (
        "Choose a model or inference profile that Bedrock offers in this region."
    ),
}
_FOUNDATION = re.compile(r"[a-z][a-z0-9-]{2,}\.[a-z0-9][a-z0-9.:-]*")


class UnusableModel(ValueError):
    """The message says which id to give instead."""


def choose_model(asked: str, region: str) -> str:
    """The id to call from this region: the one asked for if it can work, or else the default."""
    if not asked:
        return _default(region)
    profile, foundation = split_model(asked)
    if not _FOUNDATION.fullmatch(foundation):
        raise UnusableModel(
            f"-c model={asked} cannot be granted. Give a Bedrock model id or a system inference "
            f"profile's id, such as global.{DEFAULT_MODEL}, and not an ARN."
        )
    if profile and not region.startswith(PROFILE_SOURCES[profile]):
        raise UnusableModel(
            f"-c model={asked} cannot be called from {region}. "
            f"Use a profile of that region's geography, or global.{foundation}."
        )
    if asked == DEFAULT_MODEL:
        raise UnusableModel(f"-c model={asked} is served only by a profile, as in global.{asked}.")
    return asked


def split_model(model: str) -> tuple[str, str]:
    """The profile's prefix, empty if there is none, and the foundation model's id."""
    prefix, _, rest = model.partition(".")
    return (prefix, rest) if prefix in PROFILE_SOURCES else ("", model)


def sampling(model: str) -> dict[str, Any]:
    """Nova garbles tool calls when it samples; some Claude models refuse the setting."""
    return {"temperature": 0} if "amazon.nova" in model else {}


def remedy(refusal: str) -> str:
    """What to do about a provider's refusal of a model call, if its words are known."""
    known = (advice for words, advice in REMEDIES.items() if re.search(words, refusal, re.I))
    return next(known, "")


def _default(region: str) -> str:
    for geography, regions in DEFAULT_PROFILES.items():
        if region in regions:
            return f"{geography}.{DEFAULT_MODEL}"
    raise UnusableModel(
        f"The default model has no inference profile that stays in the geography of {region}. "
        f"Choose one with -c model=ID, such as global.{DEFAULT_MODEL} if requests may go anywhere."
    )
