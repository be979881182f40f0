"""A closed run's metrics, all taken from its stored receipt so that the two agree."""

from aws_lambda_powertools.metrics import MetricUnit

from surestep.core.receipt import Receipt
from surestep.core.verdicts import Found
from surestep.observability import metrics

OUTCOMES = {
    "verified": "Verified",
    "answered": "Answered",
    "failed": "Failed",
    "rejected": "Rejected",
    "needs_attention": "NeedsAttention",
}
UNRESOLVED = "Unresolved"
# Its sum is how many more runs failed than FAILURE_RATE allows. So one plain alarm on it asks for
# both a rate and a number of runs.
EXCESS_FAILURES, FAILURE_RATE = "ExcessFailures", 0.25


def count(receipt: Receipt) -> None:
    """Publish the metrics of a run that has just got this receipt."""
    attempts = [attempt for step in receipt.steps for attempt in step.attempts]
    caught = [a for a in attempts if a.claimed_done and a.verdict in (Found.ABSENT, Found.MISMATCH)]
    counts = {name: int(receipt.status == status) for status, name in OUTCOMES.items()} | {
        "SilentFailuresCaught": len(caught),
        "Retries": sum(attempt.attempt > 1 for attempt in attempts),
        "Refusals": len(receipt.refusals),
        "BlockedCalls": receipt.usage.blocked_calls,
        "Tokens": receipt.usage.tokens,
    }
    if receipt.status == "needs_attention":
        counts[UNRESOLVED] = 1  # Only the reconciler, which counts them all, may say 0.
    for name, value in counts.items():
        metrics.add_metric(name, MetricUnit.Count, value)
    excess = (receipt.status == "failed") - FAILURE_RATE
    metrics.add_metric(EXCESS_FAILURES, MetricUnit.Count, excess)
    metrics.add_metric("OffloadedBytes", MetricUnit.Bytes, receipt.usage.offloaded_bytes)
    metrics.add_metadata("run_id", receipt.run_id)
    # Now, not when the handler returns: once the run is closed, nothing would send them again.
    metrics.flush_metrics()
