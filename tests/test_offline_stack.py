"""The places where the offline stack must be as strict as AWS, and moto alone is not."""

import json
from concurrent.futures import ThreadPoolExecutor

import boto3
import httpx
import pytest
from botocore.exceptions import ClientError

from support import eventually
from surestep import aws_clients
from surestep_cli.local import converse
from surestep_cli.local.functions import Function
from surestep_cli.local.iam import accesses
from surestep_cli.problem import Problem

TOOLS = {"tools": [{"toolSpec": {"name": "t", "description": "T.", "inputSchema": {"json": {}}}}]}
ASK = {"role": "user", "content": [{"text": "Hi"}]}
USE = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "t", "input": {}}}]}


def result(*content, **more):
    return {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": "1", "content": list(content), **more}}],
    }


def test_a_conditional_write_has_one_winner(stack, run_id):
    table = aws_clients.table(stack.outputs["BookingsTableName"])

    def race(number):
        item = {"run_id": run_id, "step": str(number // 8)}
        return aws_clients.put_if(
            table, Item=item, ConditionExpression="attribute_not_exists(run_id)"
        )

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(race, range(80))) == 10


def test_a_function_can_be_invoked_through_the_api_and_keeps_its_errors_name(stack):
    name = stack.function("verifier", "trip").name
    event = {"task": "read_back", "cursor": {"run_id": "nobody", "next": "read_back"}}

    answer = stack.client("lambda").invoke(FunctionName=name, Payload=json.dumps(event))

    assert json.load(answer["Payload"])["errorType"] == "LookupError"


def test_a_missing_key_is_forbidden_to_a_role_that_cannot_list(stack):
    s3 = boto3.Session(stack.function("recorder", "trip").name, "offline").client("s3")
    missing = {"Bucket": stack.bucket("trip"), "Key": "receipts/none.json"}

    with pytest.raises(ClientError, match="NoSuchKey"):
        s3.get_object(**missing)
    no_listing = stack.deny(lambda _, access: access.action == "s3:ListBucket")
    with no_listing, pytest.raises(ClientError, match="AccessDenied"):
        s3.get_object(**missing)


def test_a_batch_of_gets_needs_its_own_permission_on_each_table_that_it_names(stack):
    verifier = boto3.Session(stack.function("verifier", "support").name, "offline")
    get = verifier.client("dynamodb").batch_get_item
    name = stack.ledger_table("support").name
    ledger = {name: {"Keys": [{"pk": {"S": "run#nobody"}, "sk": {"S": "run"}}]}}
    # The verifier has GetItem on this table, and not BatchGetItem.
    orders = {stack.outputs["OrdersTableName"]: {"Keys": [{"order_id": {"S": "none"}}]}}

    assert get(RequestItems=ledger)["Responses"] == {name: []}
    with pytest.raises(ClientError, match=r"BatchGetItem on arn:aws:dynamodb:.*:table/.*Orders"):
        get(RequestItems=ledger | orders)


def test_a_transaction_needs_the_permission_of_each_of_its_items():
    items = [{"Put": {"TableName": "a"}}, {"ConditionCheck": {"TableName": "b"}}]

    asked = accesses("dynamodb", "TransactWriteItems", "*", json.dumps({"TransactItems": items}))

    assert [(a.action, a.resource[-7:]) for a in asked] == [
        ("dynamodb:PutItem", "table/a"),
        ("dynamodb:ConditionCheckItem", "table/b"),
    ]


def test_a_failed_executions_event_reaches_the_reconciler(stack, run_id):
    seen = []

    def watch(function, event, proceed):
        seen.append((function.kind, event.get("detail", {}).get("name")))
        return proceed()

    with stack.intercept(watch):
        stack.run("trip", {}, run_id)
        assert eventually(lambda: ("reconciler", run_id) in seen)


def test_a_resource_that_moto_would_skip_is_an_error(stack):
    with pytest.raises(Problem, match="AWS::Location::Map"):
        stack._deploy("Other", {"Resources": {"Map": {"Type": "AWS::Location::Map"}}})


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": [USE], "toolConfig": TOOLS},
        {"messages": [ASK, USE, ASK], "toolConfig": TOOLS},
        {"messages": [ASK, USE, result({"text": " "})], "toolConfig": TOOLS},
        {"messages": [ASK, USE, result(status="error")], "toolConfig": TOOLS},
        {"messages": [ASK, USE, result({"text": "ok"})]},
        {"messages": [ASK], "toolConfig": {"tools": [{"toolSpec": {"name": "a.b"}}]}},
        {"messages": [{"role": "user", "content": [{"text": "x" * 900_000}]}]},
    ],
)
def test_the_model_endpoint_refuses_what_bedrock_refuses(request_):
    with pytest.raises(converse.BedrockError, match="ValidationException"):
        converse.check(request_)


def test_a_web_page_is_not_allowed_to_read_from_the_stack(stack):
    answer = httpx.get(stack.endpoint, headers={"Origin": "http://page.example"})

    assert "access-control-allow-origin" not in answer.headers


def test_lines_that_instances_print_at_once_stay_whole(tmp_path):
    (tmp_path / "chatty.py").write_text(
        "def handler(event, context):\n    for _ in range(5000):\n        print(event)\n"
    )
    environment = {"_HANDLER": "chatty.handler", "PYTHONPATH": str(tmp_path)}
    with (tmp_path / "log").open("ab") as log, ThreadPoolExecutor() as pool:
        functions = [Function("chatty", "role", 30, environment, log) for _ in "ab"]
        list(pool.map(Function.invoke, functions, "ab"))
        for function in functions:
            function.close()
    assert set((tmp_path / "log").read_text().splitlines()) == {"a", "b"}
