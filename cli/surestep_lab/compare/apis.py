"""A fare search that is fast, slow or failing, called directly or through a job's handle."""

from surestep_lab.compare.bookings import Scenario
from surestep_lab.compare.results import STATE_MACHINE, Case, Group

SLOW_SECONDS, FAILS_AFTER_SECONDS = 8, 3

FAST = Scenario(legs=1)
SLOW = Scenario([{"kind": "search_slow", "times": "always", "seconds": SLOW_SECONDS}], legs=1)
FAILING = Scenario(
    [
        {"kind": "search_slow", "times": "always", "seconds": FAILS_AFTER_SECONDS},
        {"kind": "search_error", "times": "always"},
    ],
    legs=1,
    possible=False,
)

GROUP = Group(
    name="apis",
    title="A slow API",
    setting=f"Book one flight. The search answers at once, answers after {SLOW_SECONDS} s, or "
    f"raises after {FAILS_AFTER_SECONDS} s. handle is a verified run, whose search is a job. "
    "Lambda bills both the seconds of the function that holds the agent and those of the job's "
    "worker.",
    cases=[
        Case("fast_api", "direct", FAST.naive),
        Case("slow_api", "direct", SLOW.naive),
        Case("slow_api", "handle", SLOW.verified, STATE_MACHINE),
        Case("failing_api", "direct", FAILING.naive),
    ],
    figures=("seconds", "agent_seconds", "worker_seconds", "usd"),
    by_design=(
        "A direct call holds the agent until the API answers. With a handle, code polls for a "
        "few seconds and then a Wait state does, so waiting takes no model call.",
        "A handle saves neither time nor money: the job's worker is billed for the wait. It frees "
        "the agent from the API's delay and gives the wait a deadline.",
    ),
    by_script=("The script does not repeat a search that failed. A real model might.",),
)
