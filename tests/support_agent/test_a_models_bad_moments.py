"""The support agent on the real state machine, with a model that stumbles and a long chat."""

import pytest

from support import ended, fault
from surestep.guards.model_errors import TRIES
from surestep_cli.local.converse import BedrockError, Turn

pytestmark = pytest.mark.ci

TWO_CHANGES = "Send A1 to 2 New Street. Refund $5 of A2."
BOTH = ("change_address", "A1", "2 New Street"), ("refund", "A2", 5)
OUTAGE = BedrockError("ServiceUnavailableException", "Try again later.")
NOVA = BedrockError("ModelErrorException", "Model produced invalid sequence as part of ToolUse.")


def after_the_first_change(shop, answers):
    answers = list(answers)

    def script(talk):
        if not (answers and shop.suffix in talk.prompt and talk.calls_to("change_address")):
            return None
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    return shop.stack.script(script)


@pytest.mark.parametrize(
    "answers",
    [[Turn("")], [Turn("{", stop="malformed_tool_use")], [NOVA], [OUTAGE] * (TRIES + 1)],
    ids=["empty", "garbled", "nova", "503"],
)
def test_verified_work_outlasts_a_bad_moment(stack, shop, answers):
    with after_the_first_change(shop, answers):
        outcome = stack.run("support", shop.request(TWO_CHANGES))

    assert ended(outcome) == "verified"
    assert [len(step.attempts) for step in outcome.receipt.steps] == [1, 1]
    assert shop.has_only(*BOTH)


def test_one_malformed_reply_from_a_fault_is_one_reply(stack, shop):
    outcome = stack.run("support", shop.request(TWO_CHANGES, fault("model_malformed", 2)))

    assert (ended(outcome), outcome.receipt.faults[0].fired) == ("verified", 1)
    assert shop.has_only(*BOTH)


@pytest.mark.parametrize(("answer", "reason"), [(Turn(""), "empty"), (OUTAGE, "unavailable")])
def test_a_model_that_does_not_recover_is_rolled_back_with_the_reason(stack, shop, answer, reason):
    with after_the_first_change(shop, [answer] * 99):
        outcome = stack.run("support", shop.request(TWO_CHANGES))

    assert (ended(outcome), reason in outcome.receipt.reason) == ("failed", True)
    assert shop.has_only()


def test_a_long_chat_is_trimmed_and_can_still_make_a_change(stack, shop):
    lengths, after = [], {}
    with stack.script(lambda talk: lengths.append(len(talk.request["messages"]))):
        for message in [*["Where is A1?"] * 12, "Cancel A1."]:
            outcome = stack.run("support", shop.request(message, **after))
            after = {"after": outcome.receipt.run_id}

    assert (ended(outcome), max(lengths)) == ("verified", 45)
    assert shop.has_only(("cancel_order", "A1", None))
