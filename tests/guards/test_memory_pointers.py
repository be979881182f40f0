import json

import pytest
from strands import Agent, tool
from strands.models.routing import ModelRouter
from strands.multiagent import Swarm

from guards.scripted_agents import (
    BUCKET,
    ScriptedModel,
    Turn,
    agent_of,
    batch,
    call,
    fares,
    on_pointer,
    replies,
    results,
)
from surestep.guards import MemoryPointers, Reply, TerminalStates, payloads_of
from surestep.payloads import PayloadStore

TOOLS = ["describe_payload", "query_payload", "read_payload"]


def returning(value):
    @tool
    def search(page: int = 0):
        """Search."""
        return value

    return search


@pytest.fixture
def pointers(s3, store):
    return MemoryPointers(bucket=BUCKET, run_id=store.run_id, client=s3)


@pytest.mark.parametrize("where", [0, 15_000, 29_999])
def test_the_cheapest_fare_is_found_wherever_it_lies_and_no_request_grows(pointers, where):
    search = returning(Reply.success("Found fares.", fares(30_000, where)))
    turns = [call("search"), on_pointer("query_payload", sort_by="price", limit=1)]
    agent = agent_of(turns, [search], [pointers])
    agent("go")
    pointer, answer = replies(agent.messages)
    assert pointer["message"].startswith("Found fares.")
    assert pointer["data"]["bytes"] > 1_000_000
    assert (pointer["data"]["records"], pointer["data"]["fields"]) == (30_000, ["flight", "price"])
    assert answer["data"]["rows"] == [{"flight": f"F{where}", "price": "99.00"}]
    assert len(json.dumps(results(agent.messages)[0])) < 1000
    assert max(len(json.dumps(request)) for request in agent.model.requests) < 4000


def test_a_small_result_is_untouched_and_no_pointer_tool_is_offered(pointers):
    agent = agent_of([call("search")], [returning(fares(3))], [pointers])
    agent("go")
    assert replies(agent.messages) == [fares(3)]
    assert agent.model.offered(1) == ["search"]


def test_the_threshold_counts_bytes_and_not_characters(pointers):
    agent = agent_of([call("search")], [returning("語" * 7000)], [pointers])
    agent("go")
    assert replies(agent.messages)[0]["data"]["bytes"] == 21_000


def test_the_pointer_tools_appear_with_the_pointer_in_schemas_that_nova_takes(pointers):
    agent = agent_of([call("search")], [returning(fares(1000))], [pointers])
    agent("go")
    assert agent.model.offered(0) == agent.tool_names == ["search"]
    assert agent.model.offered(1) == ["search", *TOOLS]
    specs = agent.model.requests[1]["tools"][1:]
    assert all(set(s["inputSchema"]["json"]) == {"type", "properties", "required"} for s in specs)
    assert "$ref" not in json.dumps(specs)
    assert len(json.dumps(specs)) < 2000


@pytest.mark.parametrize("place", ["prompt", "system", "history", "result"])
def test_the_pointer_tools_are_offered_for_a_pointer_made_elsewhere(pointers, store, place):
    pointer = store.put_records(fares(50))
    history = [
        {"role": "user", "content": [{"text": pointer.pointer}]},
        {"role": "assistant", "content": [{"text": "Noted."}]},
    ]
    agent = agent_of(
        [call("search"), call("query_payload", pointer=pointer.pointer, limit=0)],
        [returning(Reply.success("Done.", pointer if place == "result" else None))],
        [pointers],
        messages=history if place == "history" else [],
        system_prompt=pointer.pointer if place == "system" else None,
    )
    agent(pointer.pointer if place == "prompt" else "go")
    assert replies(agent.messages)[1]["data"]["matched"] == 50


def named(model_id, turns=()):
    model = ScriptedModel(turns)
    model.get_config = lambda: {"model_id": model_id}
    return model


@pytest.mark.parametrize(
    ("model_id", "fixed"),
    [
        ("global.anthropic.claude-sonnet-5-5", True),
        ("claude-fable-5-1", True),
        ("arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc", True),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", False),
        ("anthropic.claude-3-5-haiku-20241022-v1:0", False),
        ("us.amazon.nova-2-lite-v1:0", False),
    ],
)
def test_the_tools_never_change_under_a_model_that_binds_its_thinking(pointers, model_id, fixed):
    model = named(model_id, [Turn("hello"), call("search"), on_pointer("query_payload", limit=0)])
    agent = Agent(model, tools=[returning(fares(1000))], hooks=[pointers], callback_handler=None)
    agent("hello")
    agent("go")
    first, *later = [json.dumps(request["tools"]) for request in model.requests]
    assert (later == [first] * 3) is fixed
    assert model.offered(0) == ["search", *TOOLS * fixed]
    assert replies(agent.messages)[1]["data"]["matched"] == 1000


def test_the_tools_are_fixed_if_a_router_may_fall_back_to_such_a_model(pointers):
    first = named("us.amazon.nova-2-lite-v1:0")
    router = ModelRouter([first, named("claude-opus-5-5")])
    Agent(router, hooks=[pointers], callback_handler=None)("go")
    assert first.offered(0) == TOOLS


@pytest.mark.parametrize("filler", [0, "", None, "by type"])
def test_optional_arguments_that_a_model_fills_in_mean_absent(pointers, filler):
    where = [{"field": "", "op": "eq", "value": ""}]
    by_type = {"string": "", "integer": 0, "boolean": False, "array": [""]}

    def filled(name, **meant):
        def turn(messages):
            (spec,) = [s for s in agent.model.requests[-1]["tools"] if s["name"] == name]
            arguments = {
                key: by_type[schema["type"]] if filler == "by type" else filler
                for key, schema in spec["inputSchema"]["json"]["properties"].items()
                if key != "pointer"
            }
            return on_pointer(name, **arguments | meant)(messages)

        return turn

    turns = [filled("query_payload", sort_by="price", where=where), filled("read_payload")]
    agent = agent_of([call("search"), *turns], [returning(fares(1000, 7))], [pointers])
    agent("go")
    _, cheapest, page = replies(agent.messages)
    assert cheapest["data"]["rows"][0] == {"flight": "F7", "price": "99.00"}
    assert page["data"]["text"].startswith('[{"flight"')


def test_a_model_can_total_a_csv_result_and_is_told_of_blanks(pointers):
    text = "invoice,total\n" + "".join(f'I{n},"$1,000.10"\n' for n in range(2000)) + "I,\n"
    turns = [call("search"), on_pointer("query_payload", sum="total")]
    agent = agent_of(turns, [returning(text)], [pointers])
    agent("go")
    answer = replies(agent.messages)[1]
    assert answer["data"]["rows"] == [{"count": 2001, "sum": "2000200.00", "sum_unit": "$"}]
    assert "leaves out 1" in answer["message"]


def test_another_tool_gets_the_whole_data(pointers):
    received = []

    @tool
    def archive(pointer: str, agent) -> str:
        """Archive."""
        received.append(json.loads(payloads_of(agent).text(pointer)))
        return "archived"

    data = {"currency": "EUR", "offers": fares(1000)}
    agent_of([call("search"), on_pointer("archive")], [returning(data), archive], [pointers])("go")
    assert received == [data]


def test_what_surrounds_the_records_can_be_seen(pointers):
    search = returning({"next_page": "abc", "offers": fares(1000)})
    agent = agent_of([call("search"), on_pointer("describe_payload")], [search], [pointers])
    agent("go")
    pointer, description = replies(agent.messages)
    assert "describe_payload" in pointer["message"]
    assert json.loads(description["data"]["around"])["next_page"] == "abc"
    assert json.loads(description["data"]["first_record"]) == fares(1)[0]


def page_through(name, **arguments):
    def turn(messages):
        data = replies(messages)[-1]["data"]
        if data.get("more") is False:
            return Turn("done")
        return on_pointer(name, offset=data.get("next_offset", 0), **arguments)(messages)

    return [call("search"), *[turn] * 20]


def test_bounded_pages_add_up_to_every_record(pointers):
    turns = page_through("query_payload", limit=1000)
    agent = agent_of(turns, [returning(fares(1000))], [pointers])
    agent("go")
    pages = replies(agent.messages)[1:]
    assert [row for page in pages for row in page["data"]["rows"]] == fares(1000)
    assert max(len(json.dumps(page)) for page in pages) < 8500


def test_one_huge_line_is_refused_as_a_row_and_can_be_read_in_pages(pointers):
    text = "a語" * 5500
    agent = agent_of([call("search"), on_pointer("query_payload")], [returning(text)], [pointers])
    agent("go")
    assert "read_payload" in replies(agent.messages)[1]["message"]
    agent = agent_of(page_through("read_payload"), [returning(text)], [pointers])
    agent("go")
    assert "".join(page["data"]["text"] for page in replies(agent.messages)[1:]) == text


def test_many_medium_results_do_not_add_up(pointers):
    turns = [batch(*[("search", {"page": n}) for n in range(12)])]

    @tool
    def search(page: int) -> list:
        """Search."""
        return fares(400, page)

    agent = agent_of(turns, [search], [pointers])
    agent("go")
    seen = replies(agent.messages)
    stored = [reply["data"]["records"] for reply in seen if isinstance(reply, dict)]
    inline = [len(reply) for reply in seen if isinstance(reply, list)]
    assert (inline, stored) == ([400] * 3, [400] * 9)


@pytest.mark.parametrize(
    ("options", "retry"),
    [({"bucket": "no-such-bucket"}, True), ({"bucket": BUCKET, "max_bytes": 25_000}, False)],
)
def test_a_result_that_cannot_be_stored_is_a_failure_and_never_a_fragment(s3, options, retry):
    hooks = [MemoryPointers(client=s3, **options)]
    agent = agent_of([call("search")], [returning(fares(1000))], hooks)
    agent("go")
    assert results(agent.messages)[0]["status"] == "error"
    assert replies(agent.messages)[0]["retry"] is retry
    assert "F0" not in str(agent.model.requests[1]["messages"])
    assert "ptr_" not in str(agent.messages)


@pytest.mark.parametrize("status", ["FAILED", "PENDING"])
def test_a_large_result_keeps_its_state(pointers, status):
    search = returning(Reply(status=status, message="So far.", retry=True, data=fares(1000)))
    agent = agent_of([call("search")], [search], [pointers, TerminalStates()])
    agent("go")
    assert [(r["status"], r["retry"]) for r in replies(agent.messages)] == [(status, True)]


def test_an_image_stays_beside_the_pointer(pointers):
    image = {"image": {"format": "png", "source": {"bytes": b"png"}}}
    search = returning({"status": "success", "content": [{"json": fares(1000)}, image]})
    agent = agent_of([call("search")], [search], [pointers])
    agent("go")
    assert replies(agent.messages)[0]["data"]["records"] == 1000
    assert results(agent.messages)[0]["content"][1] == image


def test_a_bad_pointer_or_query_tells_the_model_what_is_wrong(s3, pointers):
    foreign = PayloadStore(BUCKET, "another", s3).put_text("secret").pointer
    turns = [
        call("search"),
        call("read_payload", pointer=foreign),
        call("describe_payload", pointer="the fares"),
        on_pointer("query_payload", sort_by="cost"),
        on_pointer("query_payload", limit="many"),
        on_pointer("read_payload", offset=10**9),
    ]
    agent = agent_of(turns, [returning(fares(1000))], [pointers])
    agent("go")
    expected = ["not made by this run", "not a pointer", "'cost'", "limit", "must be below"]
    for words, result in zip(expected, results(agent.messages)[1:], strict=True):
        assert result["status"] == "error"
        assert words in result["content"][0]["text"]


def test_without_a_run_id_a_pointer_lasts_for_its_conversation_and_no_longer(s3):
    count = on_pointer("query_payload", limit=0)
    turns = [call("search"), Turn("found"), count, Turn("counted"), call("search"), count]
    hooks = [MemoryPointers(bucket=BUCKET, client=s3)]
    agent, state = agent_of(turns, [returning(fares(1000))], hooks), {}
    agent("search", invocation_state=state)
    agent("count", invocation_state=state)
    first, answer = replies(agent.messages)
    assert answer["data"]["matched"] == 1000
    agent.messages.clear()
    agent(first["data"]["pointer"], invocation_state=state)
    assert replies(agent.messages)[1]["status"] == "FAILED"


@pytest.mark.parametrize("shared", [True, False])
def test_a_pointer_crosses_a_swarm_but_not_into_its_next_run(s3, shared):
    handed = []

    def hand_over(messages):
        handed.append(replies(messages)[0]["data"]["pointer"])
        return call("handoff_to_agent", agent_name="analyst", message=" ".join(handed))

    one = MemoryPointers(bucket=BUCKET, client=s3)
    other = one if shared else MemoryPointers(bucket=BUCKET, client=s3)
    collect = [call("search"), hand_over, Turn("handed over")]
    analyse = [on_pointer("query_payload", sort_by="price", limit=1), Turn("done")]
    collector = agent_of(collect * 2, [returning(fares(1000, 7))], [one], name="collector")
    analyst = agent_of(analyse * 2, [], [other], name="analyst")
    swarm = Swarm([collector, analyst])
    swarm("go")
    assert replies(analyst.messages)[0]["data"]["rows"][0]["flight"] == "F7"
    swarm("go")
    assert "not made by this run" in replies(analyst.messages)[0]["message"]
