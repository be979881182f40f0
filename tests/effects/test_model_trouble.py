"""A model that has a bad moment, after the run has made a change that was verified."""

import time

import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, ReadTimeoutError
from strands import Agent

from core.shop import Shop, attempts, credit_step, run
from effects.store import Store
from guards.scripted_agents import Turn, batch, call
from surestep.core.waits import OUTAGE_PAUSES
from surestep.guards.model_errors import TRIES
from surestep_cli.local.converse import BedrockError, say
from surestep_cli.testing import call as scripted_call

MOVE = call("change_address", order_id="A1", address="2 New Street")
REFUND = call("refund", cents=500)


def error(code, message="No.", status=400):
    answer = {"Error": {"Code": code, "Message": message}}
    return ClientError(answer | {"ResponseMetadata": {"HTTPStatusCode": status}}, "Converse")


BAD_REPLIES = {
    "empty": (Turn(""), "empty"),
    "blank": (Turn(" \n"), "empty"),
    "not JSON": (batch(("refund", '{"cents": 9')), "not JSON"),
    "garbled": (Turn(calls=[("refund", {"cents": 9})], stop="malformed_tool_use"), "garbled"),
    "bad output": (Turn("?", stop="malformed_model_output"), "malformed_model_output"),
    "too long": (Turn(calls=[("refund", {"cents": 9})], stop="max_tokens"), "token limit"),
    "cut": (Turn(calls=[("refund", {"cents": 9})], stop=None), "before it was complete"),
    "nova": (error("ModelErrorException", "an invalid sequence", 424), "garbled"),
    "model error": (error("ModelErrorException", status=424), "ModelErrorException"),
}
OUTAGES = [
    *map(error, ["ServiceUnavailableException", "InternalServerException"]),
    *map(error, ["ModelTimeoutException", "ModelNotReadyException", "modelStreamErrorException"]),
    error("502", status=502),
    EndpointConnectionError(endpoint_url="bedrock"),
    ReadTimeoutError(endpoint_url="bedrock"),
]


@pytest.mark.parametrize("kind", BAD_REPLIES)
def test_the_model_is_asked_again_after_a_reply_that_cannot_be_used(kind):
    store, (bad, _) = Store(), BAD_REPLIES[kind]
    receipt = store.run(MOVE, bad, bad, REFUND, bad, Turn("Both are done."))

    assert (receipt.status, receipt.unchecked_answer) == ("verified", "Both are done.")
    assert (store.sent, store.refunded) == (["address", "refund"], [500])


@pytest.mark.parametrize("kind", BAD_REPLIES)
def test_a_model_that_keeps_giving_such_replies_fails_with_the_reason(kind):
    store, (bad, reason) = Store(), BAD_REPLIES[kind]
    receipt = store.run(MOVE, *[bad] * 9)

    assert (receipt.status, store.address, store.sent) == ("failed", "1 Old Road", ["address"])
    assert (reason in receipt.reason, len(store.model.requests)) == (True, 4)


@pytest.mark.parametrize(
    "final",
    [
        *(Turn("No.", stop=stop) for stop in ("guardrail_intervened", "content_filtered")),
        *map(error, ["ValidationException", "AccessDeniedException", "ResourceNotFoundException"]),
    ],
)
def test_a_refusal_is_not_asked_again(final):
    store = Store()
    receipt = store.run(MOVE, final)

    assert (receipt.status, store.address, len(store.model.requests)) == ("failed", "1 Old Road", 2)


@pytest.mark.parametrize("outage", OUTAGES, ids=str)
def test_an_outage_is_waited_out(outage):
    store = Store()
    receipt = store.run(MOVE, *[outage] * (2 * TRIES + 1), REFUND, throttle_seconds=0)

    assert (receipt.status, store.sent) == ("verified", ["address", "refund"])


def test_an_outage_that_lasts_fails_after_about_two_minutes_and_is_not_called_a_throttle(
    monkeypatch,
):
    store, waits = Store(), []
    monkeypatch.setattr(time, "sleep", waits.append)
    receipt = store.run(MOVE, *[OUTAGES[0]] * 99)

    assert (receipt.status, store.address) == ("failed", "1 Old Road")
    assert len(store.model.requests) == 1 + TRIES * (OUTAGE_PAUSES + 1)
    assert 120 <= sum(waits) <= 150
    assert ("unavailable" in receipt.reason, "quota" in receipt.reason) == (True, False)


def test_an_outage_costs_a_planned_step_no_attempt():
    shop, failures = Shop(), iter(range(4 * TRIES))

    def outage(talk):
        if shop.records and next(failures, None) is not None:
            raise BedrockError("ServiceUnavailableException", "Try later.")

    receipt = run(credit_step(shop, visible_within=0), outage, cents=(5, 7), throttle_seconds=0)

    assert (receipt.status, attempts(receipt), shop.settle()) == ("verified", [1, 1], [5, 7])


def test_a_reviewers_bad_moment_is_no_veto():
    shop = Shop()
    replies = [BedrockError("ServiceUnavailableException", "Try later.")] * TRIES
    replies += [say(""), say(""), scripted_call("Review", veto=False, issues=[])]

    def reviewer(talk):
        if talk.prompt == "Look." and isinstance(replies[0], Exception):
            raise replies.pop(0)
        return replies.pop(0) if talk.prompt == "Look." else None

    step = credit_step(shop, visible_within=0, reviewer=lambda _, m, ctx: (Agent(m), "Look."))
    receipt = run(step, reviewer, throttle_seconds=0)

    assert (receipt.status, attempts(receipt), shop.undos) == ("verified", [1], 0)
