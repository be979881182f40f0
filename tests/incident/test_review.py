"""A good draft is not vetoed for want of turns, time or quota."""

import pytest

from support import attempts, ended, example, replaced
from surestep_cli.local.converse import BedrockError, call

REVIEWED = example("incident") | {"review": True}


def dawdles(tool, turns):
    """The agent that has this tool spends some turns on queries first."""

    def script(talk):
        if tool in talk.tools and talk.turn < turns:
            pointer = talk.prompt[talk.prompt.index("ptr_") :].partition('"')[0]
            return call("query_payload", pointer=pointer, limit=1, offset=talk.turn + 1)
        return None

    return script


def test_the_reviewer_has_its_own_turns(stack):
    with stack.script(dawdles("stage_draft", 8)), stack.script(dawdles("Review", 4)):
        outcome = stack.run("incident", REVIEWED)

    assert (ended(outcome), attempts(outcome)) == ("verified", [1, 1, 1])
    assert outcome.receipt.steps[1].attempts[0].usage.model_calls > 12


def test_a_reviewer_that_would_be_short_of_time_gets_an_invocation_of_its_own(stack, run_id):
    executor = stack.function("executor", "incident")
    # The function still has 120 s, which is then less than half of an attempt's time.
    with replaced(stack, executor, run_id, SURESTEP_ATTEMPT_SECONDS="900"):
        outcome = stack.run("incident", REVIEWED, run_id)

    (draft,) = outcome.receipt.steps[1].attempts
    assert (ended(outcome), len(draft.pauses)) == ("verified", 1)
    assert (draft.tools.count("stage_draft"), draft.tools.count("Review")) == (1, 1)


@pytest.mark.parametrize("step", ["Review", "query_payload"])
def test_a_throttled_reviewer_or_analyst_is_waited_for(stack, step):
    throttled = []

    def quota(talk):
        if step in talk.tools and len(throttled) < 3:
            throttled.append(talk)
            raise BedrockError("ThrottlingException", "Too many requests.")

    with stack.script(quota):
        outcome = stack.run("incident", REVIEWED)

    assert (ended(outcome), attempts(outcome)) == ("verified", [1, 1, 1])
    assert sum(len(a.pauses) for step in outcome.receipt.steps for a in step.attempts) == 1
