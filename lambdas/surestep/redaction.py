"""Takes the secrets that this process has read out of text that is about to leave it."""

import json
import logging
import re
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from functools import cache
from operator import is_
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "[secret]"
# Anything shorter would be found in ordinary words.
MIN_LENGTH = 4
# In what a run goes on to use, a password such as "test" must not spoil an id such as "test-1".
MIN_LENGTH_IN_DATA = 12

_SENSITIVE = r"[\w-]*(?:pass|pwd|secret|token|key|credential)[\w-]*"
_IN_URL = re.compile(r"://[^/:@\s]*:(\S+)@")
_IN_PAIRS = re.compile(rf"{_SENSITIVE}\s*=\s*('[^']*'|[^\s&;]+)", re.IGNORECASE)
_SET_BY_LOGGING = vars(logging.LogRecord("", 0, "", 0, "", (), None)).keys() - {"msg", "args"}

# Replaced whole, so that a thread never sees it change. Longest first, so that none is half hidden.
_known: tuple[str, ...] = ()
_lock = threading.Lock()


def remember(value: str) -> None:
    """From now on hide this value, and any password in it, however it is quoted."""
    global _known
    forms = {form for part in _parts(value) if len(part) >= MIN_LENGTH for form in _forms(part)}
    with _lock:
        _redact_all_logging()
        _known = tuple(sorted({*_known, *forms}, key=len, reverse=True))


def redact(text: str, shortest: int = MIN_LENGTH) -> str:
    """For an error's words, or a log line."""
    forms = [form for form in _known if len(form) >= shortest]
    for form in forms:
        if form in text:
            # Text is often redacted twice, and the password may be the word "secret".
            text = MASK.join(part.replace(form, MASK) for part in text.split(MASK))
    if text.endswith("…"):  # It was shortened, perhaps in the middle of a secret.
        for form in forms:
            starts = (f"{form[:length]}…" for length in range(len(form), shortest - 1, -1))
            if start := next(filter(text.endswith, starts), None):
                return text.removesuffix(start) + f"{MASK}…"
    return text


def redact_data(value: Any, shortest: int = MIN_LENGTH_IN_DATA) -> Any:
    """For an answer, evidence or a log's fields: a copy with no secret in any key or value.

    Whatever holds no secret is returned itself. An object that prints one becomes text.
    """
    if not _known:
        return value
    if isinstance(value, Mapping):
        keys = _redacted_keys(value, shortest)
        items = [redact_data(item, shortest) for item in value.values()]
        same = all(map(is_, keys, value)) and all(map(is_, items, value.values()))
        return value if same else dict(zip(keys, items, strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        items = [redact_data(item, shortest) for item in value]
        if all(map(is_, items, value)):
            return value
        # In a set, two secrets would become one item.
        return tuple(items) if isinstance(value, tuple) else items
    # `str` of a text enum gives its name, and JSON its value.
    for show in (str.__str__,) if isinstance(value, str) else (str, repr):
        # What cannot be printed here cannot be printed in a log either.
        with suppress(Exception):
            if (hidden := redact(text := show(value), shortest)) != text:
                return hidden
    return value


def _redacted_keys(keys: Collection[Any], shortest: int) -> list[Any]:
    """Keys that would become equal are numbered, so that no value is lost."""
    taken, redacted = set(keys), []
    for key in keys:
        if (name := redact_data(key, shortest)) is not key:
            masked, number = str(name), 1
            name = masked
            while name in taken:
                number += 1
                name = f"{masked} ({number})"
            taken.add(name)
        redacted.append(name)
    return redacted


@cache
def _redact_all_logging() -> None:
    """Wrap two methods of `logging`, so that this holds for every library's logger.

    A record factory would not do: `extra=` is added to a record after the factory has made it.
    """
    call_handlers, format_line = logging.Logger.callHandlers, logging.Handler.format

    def call_handlers_redacted(self: logging.Logger, record: logging.LogRecord) -> None:
        """For handlers that send the record's fields on, and never format it."""
        if _known:
            _redact_record(record)
        call_handlers(self, record)

    def format_redacted(self: logging.Handler, record: logging.LogRecord) -> str:
        """For what a formatter adds by itself, such as Powertools' `append_keys`."""
        line = format_line(self, record)
        return redact(line) if isinstance(line, str) else line

    logging.Logger.callHandlers = call_handlers_redacted  # type: ignore[method-assign]
    logging.Handler.format = format_redacted  # type: ignore[method-assign]


def _redact_record(record: logging.LogRecord) -> None:
    # A record that cannot be formatted is for logging to report. It prints `msg` and `args` then.
    with suppress(Exception):
        text = logging.Formatter().format(copy(record))
        if redact(text) != text or redact_data(record.args, MIN_LENGTH) is not record.args:
            record.msg, record.args = redact(text), ()
            record.exc_info = record.exc_text = record.stack_info = None
    fields = vars(record)
    given = [name for name in fields if name not in _SET_BY_LOGGING]
    # A format string may name a field, so a weak password such as "user" must not rename one.
    for name, new_name in zip(given, _redacted_keys(given, MIN_LENGTH_IN_DATA), strict=True):
        value = fields[name] if new_name is name else fields.pop(name)
        try:
            fields[new_name] = redact_data(value, MIN_LENGTH)
        except Exception:  # It holds itself, or another thread is changing it.
            fields[new_name] = f"[a {type(value).__name__} that could not be checked for secrets]"


def _parts(value: str) -> set[str]:
    """A driver's error often quotes the password of a URL, or one field of a JSON secret."""
    parts = {value, value.strip()}
    for password in (*_IN_URL.findall(value), *_IN_PAIRS.findall(value)):
        parts |= {password.strip("'"), unquote(password)}
    with suppress(ValueError):
        if isinstance(fields := json.loads(value), dict):
            for name, field in fields.items():
                text = field if isinstance(field, str) else json.dumps(field)
                if re.fullmatch(_SENSITIVE, name, re.IGNORECASE) or len(_parts(text)) > 1:
                    parts |= _parts(text)
    return parts


def _forms(text: str) -> set[str]:
    """As it is written in a URL, in JSON, and by `repr` of text or bytes."""
    raw = text.encode(errors="backslashreplace")
    in_url = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    in_json = {json.dumps(text, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    # `repr` escapes an apostrophe only in text that also has a double quote.
    in_repr = {repr(text)[1:-1], repr(f'"{text}')[2:-1], repr(raw)[2:-1], repr(b'"' + raw)[3:-1]}
    return {text, *in_url, *in_json, *in_repr}
