"""Takes the secrets that this process has read out of text that is about to leave it."""

import json
import re
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote

MASK = "[secret]"
# Anything shorter would be found in ordinary words.
MIN_LENGTH = 4

_SENSITIVE = r"[\w-]*(?:pass|pwd|secret|token|key|credential)[\w-]*"
_IN_URL = re.compile(r"://[^/:@\s]*:(\S+)@")
_IN_PAIRS = re.compile(rf"{_SENSITIVE}\s*=\s*('[^']*'|[^\s&;]+)", re.IGNORECASE)

# Replaced whole, so that a thread never sees it change. Longest first, so that none is half hidden.
_known: tuple[str, ...] = ()


def remember(value: str) -> None:
    """From now on hide this value, and any password in it, however it is quoted."""
    global _known
    forms = {form for part in _parts(value) if len(part) >= MIN_LENGTH for form in _forms(part)}
    _known = tuple(sorted({*_known, *forms}, key=len, reverse=True))


def redact(text: str) -> str:
    for form in _known:
        text = text.replace(form, MASK)
    return text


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
