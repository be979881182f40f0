"""Knows how a failure is worded in plain text or markup. `error_bodies` does the same for JSON."""

import re
from http import HTTPStatus

_REASONS = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400)
# The last two are API Gateway's.
_REASON = re.compile(
    rf"(?:{_REASONS}|Missing Authentication Token|Endpoint request timed out)\.?", re.IGNORECASE
)
# An error of the call itself, whatever the tool does.
_ERROR = re.compile(
    rf"""
      [Ee]rror\ ?(?:[:!]|-\ |\(?[45]\d\d\b)                   # Error: timed out
    | Error\ \d+(?:\ \(\w+\))?:                               # Error 1045 (28000): denied
    | Error\ (?:while|when|during|from|code:|calling|executing|fetching|getting|reading)
    | An?\ (?:\w+\ )?(?:error|exception)\ (?:has\ )?occurred  # as botocore words it
    | (?:HTTP(?:/[\d.]+)?\ (?:[Ee]rror:?\ )?|<Response\ \[)[45]\d\d(?:$|[:\]\r\n]|\ [A-Z(-])
    | [45]\d\d:?\ (?i:{_REASONS}|(?:Client|Server)\ Error)
    | (?:<\?xml[^>]*>\s*)?<Error(?:Response)?[\ >]            # S3, and AWS's query protocol
    """,
    re.VERBOSE,
)
# A read may have been asked for one of these: a stored trace, or a page.
_DUMP = re.compile(
    r"Traceback \(most recent|<.{0,600}?(?:<(?:[\w-]+:)?Fault[ >]|<title>[45]\d\d )", re.DOTALL
)
# A log or an article can begin so too, and so these count only in a short text.
_COMPLAINT = re.compile(
    rf"""
      (?:[\w.]*(?:Error|Exception)|Timeout)[:(]               # TimeoutError: no answer
    | \[?(?:ERROR|FATAL|FAILED|fatal)(?:\]|:|\ -)
      # The str() of a dict.
    | \{{(?:[^{{}}]*,\ )?'(?:status':\ '(?:error|fail)|(?:ok|success)':\ False|error':\ ['"{{])
    | Error\ (?!handling|logging|reporting|tracking)[a-z]+ing\b
    | (?i: (?:failed|unable)\ to\b | could\ ?n[o']t\b | cannot\b | failure(?:[:.!]|$)
         | (?!\d|no\b|none\b|nothing\b) (?:\w+\ ){{0,3}}
           (?:failed(?:[:.!]|$|\ (?:with|because|due|after)\b) | timed\ out\b)
         | (?:(?:sorry|oops)\W+)?something\ went\ wrong
         | (?:[\w\#'-]+\ ){{1,3}}(?:not\ found|does\ not\ exist)\.?$
         | (?:access|permission)\ denied | connection\ (?:refused|reset)
         | (?:error|timeout|false)\.?$
         | (?!locked|gone)(?:{_REASONS})\.?$ )
    """,
    re.VERBOSE,
)
_LOG_LINE = re.compile(r"\n\[?(?:ERROR|FATAL|WARN|INFO|DEBUG)")
_STACK_TRACE = re.compile(
    r"Traceback \(most recent|(?:\n|\\n)(?:[ \t]|\\t)+at [^\n]{1,200}?:\d+"
    r'|"(?i:stack_?trace|traceback)": ?(?:\[\s*)?["{]'
)


def shows_error(text: str) -> bool:
    """Whether the answer of a tool that may write begins as a failure does."""
    start = _start_of(text)
    if _ERROR.match(start) or _DUMP.match(start):
        return True
    return bool(_COMPLAINT.match(start)) and _is_short(text) and not _LOG_LINE.search(text)


def is_only_error(text: str) -> bool:
    """Whether the answer of a tool that only reads is an error of the call itself."""
    return bool(_ERROR.match(_start_of(text))) and _is_short(text)


def is_http_reason(text: str) -> bool:
    """Whether the text is only the reason for an HTTP error, such as "Forbidden"."""
    return bool(_REASON.fullmatch(text))


def has_stack_trace(text: str) -> bool:
    """Whether a failure's text is an exception that was passed on, rather than an explanation."""
    return bool(_STACK_TRACE.search(text))


def _is_short(text: str) -> bool:
    return text.count("\n") < 10


def _start_of(text: str) -> str:
    """Without the space, emphasis or warning sign that may come first."""
    return re.sub(r"^[^\w<\[{]+", "", text[:1000]).rstrip()
