"""Exceptions to cdk-nag's AwsSolutions rules, each on one resource and with its reason."""

from typing import Any

from aws_cdk import Acknowledgment, Stack, Validations
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_stepfunctions as sfn
from constructs import IConstruct


def accept(resource: IConstruct, rule: str, reason: str) -> None:
    Validations.of(resource).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))


def accept_wildcard(holder: IConstruct, arn: str, reason: str) -> None:
    """Accept one resource pattern in a policy, or in that of a role, a function or a machine."""
    policy = holder.role if isinstance(holder, lambda_.Function | sfn.StateMachine) else holder
    assert policy
    accept(policy, f"IAM5[Resource::{_as_nag_names_it(Stack.of(holder).resolve(arn))}]", reason)


def _as_nag_names_it(value: Any) -> str:
    match value:
        case {"Fn::Join": [glue, parts]}:
            return str(glue.join(map(_as_nag_names_it, parts)))
        case {"Fn::GetAtt": [resource, attribute]}:
            return f"<{resource}.{attribute}>"
        case {"Ref": name}:
            return f"<{name}>"
        case {"Fn::ImportValue": name}:
            return _as_nag_names_it(name)
    return str(value)
