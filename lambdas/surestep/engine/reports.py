"""The report of an invocation that ran a user's agent or write."""

from surestep.core.records import Report
from surestep.core.verdicts import shorten
from surestep.core.words import Stop
from surestep.engine.answers import MAX_CLAIMED_CHARS
from surestep.engine.attempt import Conversing, OutOfTokens, Work
from surestep.engine.contract import ContractError
from surestep.engine.reads import log_failure
from surestep.observability import named
from surestep.redaction import redact, redact_data
from surestep.replies import Refused

# Of an agent's answer to its user. Even as escapes, it fits an execution's output.
MAX_ANSWER_CHARS = 12_000


def bounded(report: Report, work: Work) -> Report:
    """With what the invocation used, and small enough for the ledger."""
    longest = MAX_ANSWER_CHARS if isinstance(work, Conversing) else MAX_CLAIMED_CHARS
    claimed, error = redact_data(report.claimed), redact(report.error)
    texts = {"claimed": shorten(claimed, longest), "error": shorten(error, 600)}
    return report.model_copy(update=texts | {"usage": work.usage, "tools": tuple(work.tools)})


def report_of(error: Exception, *, private: bool = False) -> Report:
    match error:
        case Refused():
            return Report(
                stop=Stop.DECLINED if error.final else Stop.REFUSED, error=str(error) or "refused"
            )
        case OutOfTokens():
            return Report(stop=Stop.RUN_TOKENS, error=str(error))
        case ContractError():
            return Report(stop=Stop.CONTRACT, error=str(error))
    log_failure("The attempt raised", error, private=private)
    return Report(stop=Stop.ERROR, error=f"the step raised {named(error)}")
