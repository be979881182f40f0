"""From what `on` gave to an effect's intent before its write, and to a verdict after it.

A client often returns a service's error instead of raising it. Such a body lacks every field, so
it would pass for a record whose fields were cleared. It is a failed read, and no record.
"""

from collections.abc import Mapping
from typing import Any

from surestep.core.effects import judge, moved, same, with_other_fields
from surestep.core.records import Image, Intent
from surestep.core.verdicts import Verdict
from surestep.engine.images import image, other_fields, shown, whole_image
from surestep.error_bodies import is_only_error, may_be_error

Record = Mapping[str, Any] | None


class ErrorBody(Exception):
    def __str__(self) -> str:
        return "it gave what looks like an error. If that is a record, let `on` give its id too"


def with_images(draft: Intent, before: Record, expected: Record) -> Intent:
    """Raises NotComparable or ErrorBody."""
    fields = expected.keys() if expected else None
    was, wanted = image(before, fields), image(expected, fields)
    images: dict[str, Any] = {"before": was, "expected": wanted}
    if before is not None and fields:
        images["others"] = other_fields(before, fields)
        images["looks_like_error"] = may_be_error(shown(before))
        if images["looks_like_error"] and same(was, wanted) and fields.isdisjoint(before):
            raise ErrorBody
    return draft.model_copy(update=images)


def verdict_on(record: Record, intent: Intent) -> Verdict:
    """Raises NotComparable or ErrorBody."""
    if record is None:
        return judge(intent, None)
    fields = intent.expected.digests if intent.expected else None
    was = intent.others
    now = was and other_fields(record, fields or (), was)
    seen = whole_image(record, fields, moved(was, now) if was and now else ())
    if _is_error_body(record, seen, intent):
        raise ErrorBody
    verdict = judge(intent, seen)
    return with_other_fields(verdict, seen, was, now) if was and now else verdict


def _is_error_body(record: Mapping[str, Any], seen: Image, intent: Intent) -> bool:
    compared = intent.expected or intent.before
    named = compared.digests.keys() if compared else set()
    if record.keys() <= named or (named <= record.keys() and same(seen, intent.expected)):
        return False  # The effect's own fields may well describe a failure.
    if named.isdisjoint(record) and not intent.looks_like_error and may_be_error(seen.shown):
        return True
    return is_only_error(seen.shown)
