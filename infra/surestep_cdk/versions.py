"""Published versions of a workflow's functions, so that a deploy changes nothing under a run.

An execution keeps the definition that it started with, and that definition names versions.
"""

import hashlib
import json
from functools import cached_property
from uuid import uuid4

import jsii
from aws_cdk import (
    AspectPriority,
    Aspects,
    CfnParameter,
    CfnResource,
    Fn,
    IAspect,
    RemovalPolicy,
    Stack,
)
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import IConstruct

from surestep_cdk.findings import accept_wildcard


def publish(functions: list[lambda_.Function]) -> None:
    """Give each function a new version whenever it changes, and keep the old ones."""
    follow = _FollowReferences(Stack.of(functions[0]))
    for function in functions:
        # Not kept if its own deploy rolls back: Lambda refuses to publish the same thing twice.
        function.current_version.apply_removal_policy(RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE)
        # Late, to see variables that are added after the construct, or by other aspects.
        Aspects.of(function).add(follow, priority=AspectPriority.READONLY - 1)


def to_invoke(function: lambda_.Function) -> lambda_.IFunction:
    """The function's version, if it is published."""
    return function.current_version if function.node.try_find_child("CurrentVersion") else function


def grant_pruning(reconciler: lambda_.Function, functions: list[lambda_.Function]) -> None:
    """To delete a function takes its unqualified ARN, which these patterns do not match."""
    arns = [function.function_arn for function in functions]
    versions = [f"{arn}:*" for arn in arns]
    for actions, resources in (
        (["lambda:ListVersionsByFunction", "lambda:ListAliases"], arns),
        (["lambda:DeleteFunction"], versions),
    ):
        reconciler.add_to_role_policy(iam.PolicyStatement(actions=actions, resources=resources))
    for pattern in versions:
        accept_wildcard(reconciler, pattern, "The versions of one function.")


@jsii.implements(IAspect)
class _FollowReferences:
    """Publishes a version when a variable's value changes although its reference does not.

    CDK names a version after the function's part of the template. Left at that, a replaced table
    or a new value of a parameter would reach $LATEST, and never the version that runs use.
    """

    def __init__(self, stack: Stack) -> None:
        self.stack = stack

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, lambda_.CfnFunction):
            return
        function = node.node.scope
        assert isinstance(function, lambda_.Function)
        own = self.stack.resolve(node._cfn_properties)  # `node.environment` reaches Python empty.
        variables = json.dumps(own["environment"]["variables"])
        if "vpcConfig" in own:
            variables += json.dumps(own["vpcConfig"])  # A version keeps its subnets and groups too.
        used = [element for id, element in self._elements.items() if f'"{id}"' in variables]

        # A resource is replaced only when its properties change.
        properties = [e._cfn_properties for e in used if isinstance(e, CfnResource)]
        # With the code's key and the variables as written, Lambda sees a change whenever CDK
        # does. It would refuse a version for the same bytes under another key.
        inputs = [self.stack.resolve(properties), own["code"], variables]
        parameters = [e for e in used if isinstance(e, CfnParameter)]
        if any(parameter.no_echo for parameter in parameters):
            # Its value must not show in a description, so take it to be new at every synth.
            inputs.append(uuid4().hex)
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        node.description = f"{function.node.path[-200:]} ({digest[:12]})"

        # CloudFormation replaces a version when its description changes.
        if values := [_text(parameter) for parameter in parameters if not parameter.no_echo]:
            version = function.current_version.node.default_child
            assert isinstance(version, lambda_.CfnVersion)
            version.description = " ".join(values)

    @cached_property
    def _elements(self) -> dict[str, CfnResource | CfnParameter]:
        """By logical id. A version's is not settled yet."""
        found = {
            self.stack.resolve(element.logical_id): element
            for element in self.stack.node.find_all()
            if isinstance(element, CfnResource | CfnParameter)
            and not isinstance(element, lambda_.CfnVersion)
        }
        return dict(sorted(found.items()))


def _text(parameter: CfnParameter) -> str:
    is_list = "List" in parameter.type
    return Fn.join(",", parameter.value_as_list) if is_list else parameter.value_as_string
