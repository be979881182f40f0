"""Takes the secrets that this process has read out of text that is about to leave it."""

import json
import logging
import re
import threading
from contextlib import suppress
from copy import copy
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

# Replaced whole, so that a thread never sees it change. Longest first, so that none is half hidden.
_known: tuple[str, ...] = ()
_lock = threading.Lock()


def remember(value: str) -> None:
    """From now on hide this value, and any password in it, however it is quoted."""
    global _known
    forms = {form for part in _parts(value) if len(part) >= MIN_LENGTH for form in _forms(part)}
    with _lock:
        if forms and not _known:
            _redact_log_records()
        _known = tuple(sorted({*_known, *forms}, key=len, reverse=True))


def redact(text: str, shortest: int = MIN_LENGTH) -> str:
    """For an error's words, or a log line."""
    for form in _known:
        if len(form) >= shortest:
            text = text.replace(form, MASK)
    return text


def redact_data(value: Any) -> Any:
    """For an answer or evidence: every text in it."""
    if isinstance(value, dict):
        return {key: redact_data(part) for key, part in value.items()}
    if isinstance(value, list):
        return [redact_data(part) for part in value]
    return redact(value, MIN_LENGTH_IN_DATA) if isinstance(value, str) else value


def _redact_log_records() -> None:
    """Where records are made, so that it holds for every library's logger and any handler."""
    make = logging.getLogRecordFactory()

    def make_redacted(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        # A record that cannot be formatted is for logging to report, as it would have.
        with suppress(Exception):
            text = logging.Formatter().format(copy(record))
            if (hidden := redact(text)) != text:
                record.msg, record.args, record.exc_info = hidden, (), None
        return record

    logging.setLogRecordFactory(make_redacted)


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
    return {text, quote(text, safe=""), quote_plus(text), repr(text)[1:-1], json.dumps(text)[1:-1]}
