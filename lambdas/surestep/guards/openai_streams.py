"""Strands reports an OpenAI-style stream that breaks off as a reply that ended normally."""

import copy
from typing import Any

from strands.models import Model


def reporting_cuts(model: Model) -> Model:
    """The model or, if it is an OpenAIModel, a copy that stops such a reply with `cut_reply`."""
    # By name, because importing the class needs the optional OpenAI package.
    if not any(kind.__name__ == "OpenAIModel" for kind in type(model).__mro__):
        return model
    checked: Any = copy.copy(model)
    format_as_usual = checked.format_chunk

    def format_chunk(event: dict[str, Any], **options: Any) -> Any:
        # "end_turn" is none of OpenAI's finish reasons. Strands puts it where there was none.
        if event["chunk_type"] == "message_stop" and event["data"] == "end_turn":
            return {"messageStop": {"stopReason": "cut_reply"}}
        return format_as_usual(event, **options)

    checked.format_chunk = format_chunk
    result: Model = checked
    return result
