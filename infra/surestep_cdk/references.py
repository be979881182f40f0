"""What the references in a resource's properties lead to, in its own stack or in another."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aws_cdk import (
    CfnElement,
    CfnParameter,
    CfnResource,
    DefaultTokenResolver,
    IPostProcessor,
    IResolvable,
    IResolveContext,
    Reference,
    Stack,
    StringConcat,
    Tokenization,
)
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_stepfunctions as sfn

LOGICAL_ID = re.compile(r'"(?:Ref|Fn::GetAtt)": \[?"(\w+)"')
# CloudFormation works these out during a deploy, from things that synth does not follow.
LOOKED_UP_LATER = ("{{resolve:", '"Fn::If"', '"Fn::FindInMap"', '"Fn::Sub"', '"Fn::GetStackOutput"')
# Their properties name versions, whose logical ids are not settled while aspects run.
NOT_FOLLOWED = (lambda_.CfnFunction, lambda_.CfnVersion, sfn.CfnStateMachine)


@dataclass
class Sources:
    """All that decides the values of some properties."""

    properties: dict[str, Any] = field(default_factory=dict)
    """Of each resource, by its path. A resource is replaced only when these change."""

    parameters: list[CfnParameter] = field(default_factory=list)
    """Those of the stack itself that are used directly, and whose values may be shown."""

    is_complete: bool = True
    """False if a value can change while all of the above stay the same."""


class References:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack

    def sources_of(self, properties: dict[str, Any]) -> Sources:
        text, sources = json.dumps(self.stack.resolve(properties)), Sources()
        ids, direct = set(LOGICAL_ID.findall(text)), _targets(properties, self.stack)
        # A reference that was written by hand, as with Fn.ref, is only a logical id.
        ids -= {Stack.of(element).resolve(element.logical_id) for element in direct}
        direct += [self._elements[id] for id in sorted(ids) if id in self._elements]
        if ids - self._elements.keys() or any(mark in text for mark in LOOKED_UP_LATER):
            sources.is_complete = False

        for element in {element.node.path: element for element in direct}.values():
            is_own = Stack.of(element).node.path == self.stack.node.path
            if isinstance(element, CfnParameter) and is_own and not element.no_echo:
                sources.parameters.append(element)
            else:
                _follow(element, sources)
        return sources

    @cached_property
    def _elements(self) -> dict[str, CfnElement]:
        return {
            self.stack.resolve(element.logical_id): element
            for element in self.stack.node.find_all()
            if isinstance(element, CfnResource | CfnParameter)
            and not isinstance(element, lambda_.CfnVersion)
        }


def _follow(element: CfnElement, sources: Sources) -> None:
    """A resource is also replaced with one that it refers to, as a subnet is with its VPC."""
    if not isinstance(element, CfnResource):
        sources.is_complete = False
    elif element.node.path not in sources.properties:
        stack = Stack.of(element)
        properties = {k: v for k, v in element._cfn_properties.items() if k != "tags"}
        sources.properties[element.node.path] = stack.resolve(properties)
        for target in _targets(properties, stack):
            if not isinstance(target, NOT_FOLLOWED):
                _follow(target, sources)


def _targets(properties: dict[str, Any], stack: Stack) -> list[CfnElement]:
    resolver = _NotingTargets()
    Tokenization.resolve(properties, scope=stack, resolver=resolver, preparing=True)
    return resolver.targets


class _NotingTargets(DefaultTokenResolver):
    def __init__(self) -> None:
        super().__init__(StringConcat())
        self.targets: list[CfnElement] = []

    def resolve_token(
        self, t: IResolvable, context: IResolveContext, post_processor: IPostProcessor
    ) -> Any:
        # The target of a pseudo parameter, such as the region, is its stack.
        if isinstance(t, Reference) and isinstance(t.target, CfnElement):
            self.targets.append(t.target)
        return super().resolve_token(t, context, post_processor)
