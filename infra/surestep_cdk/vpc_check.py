"""Fails synth if functions in a VPC that this app makes could not reach AWS."""

import json
import re
from typing import Any

import jsii
from aws_cdk import Annotations, CfnResource, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_lambda as lambda_
from constructs import Construct, IValidation

from surestep.aws.vpc_check import Placed, Subnet, gaps
from surestep_cdk.settings import Settings


@jsii.implements(IValidation)
class CanReachAws:
    """A validation, which runs last, so it sees endpoints and routes that are added later."""

    def __init__(
        self,
        scope: Construct,
        vpc: ec2.IVpc,
        subnets: ec2.SubnetSelection | None,
        security_groups: list[ec2.ISecurityGroup],
    ) -> None:
        self.scope, self.vpc, self.selection, self.groups = scope, vpc, subnets, security_groups

    def validate(self) -> list[str]:
        selection = self.selection._values if self.selection else {}
        chosen = self.vpc.select_subnets(**selection).subnets
        made_here = isinstance(self.vpc, ec2.Vpc) and all(isinstance(s, ec2.Subnet) for s in chosen)
        if not (made_here and Settings.of(self.scope).check_network):
            self._warn(
                "network-unchecked",
                "Synth cannot tell whether functions in this VPC reach Bedrock, DynamoDB and S3. "
                f"After deploying, run: surestep doctor --stack {Stack.of(self.scope).stack_name}",
            )
            return []
        everything = self.scope.node.root.node.find_all()
        subnets = [self._subnet(subnet, everything) for subnet in chosen]
        https_out = any(_lets_https_out(group, everything) for group in self.groups)
        found = gaps(
            [
                Placed(*_role_and_variables(function), subnets, https_out)
                for function in self.scope.node.children
                if isinstance(function, lambda_.Function) and function.is_bound_to_vpc
            ]
        )
        if found.possible:
            self._warn("no-route-to-bedrock", " ".join(found.possible))
        elsewhere = "If routes or endpoints are made outside this app, add -c check_network=false."
        return [" ".join([*found.certain, elsewhere])] if found.certain else []

    def _subnet(self, subnet: ec2.ISubnet, everything: list[Any]) -> Subnet:
        table = subnet.route_table.route_table_id
        routes = [
            r for r in everything if isinstance(r, ec2.CfnRoute) and r.route_table_id == table
        ]
        outward = [r for r in routes if r.destination_cidr_block == "0.0.0.0/0"]
        # The same property names a VPN's gateway, which may lead anywhere.
        gateway = getattr(self.vpc, "internet_gateway_id", None)
        public = any(route.gateway_id and route.gateway_id == gateway for route in outward)
        endpoints = frozenset(
            _service_of(endpoint)
            for endpoint in everything
            if isinstance(endpoint, ec2.CfnVPCEndpoint) and endpoint.vpc_id == self.vpc.vpc_id
            if endpoint.private_dns_enabled or table in (endpoint.route_table_ids or [])
        )
        return Subnet(subnet.node.id, bool(outward) and not public, public, endpoints)

    def _warn(self, id: str, message: str) -> None:
        Annotations.of(self.scope).add_warning_v2(f"surestep:{id}", message)


def _role_and_variables(function: lambda_.Function) -> tuple[str, list[str]]:
    own = _properties(function.node.default_child)
    return own["handler"].split(".")[-2], list(own["environment"]["variables"])


def _service_of(endpoint: ec2.CfnVPCEndpoint) -> str:
    """The last part of com.amazonaws.REGION.SERVICE, which may be joined from pieces."""
    name = json.dumps(Stack.of(endpoint).resolve(endpoint.service_name))
    return "".join(re.findall(r'\.([\w-]+)"\W*$', name))


def _lets_https_out(group: ec2.ISecurityGroup, everything: list[Any]) -> bool:
    if not isinstance(group, ec2.SecurityGroup) or group.allow_all_outbound:
        return True
    rules = _properties(group.node.default_child).get("securityGroupEgress", []) + [
        _properties(rule)
        for rule in everything
        if isinstance(rule, ec2.CfnSecurityGroupEgress) and rule.group_id == group.security_group_id
    ]
    return any(_covers_https(rule) for rule in rules)


def _covers_https(rule: dict[str, Any]) -> bool:
    first, last = rule.get("fromPort"), rule.get("toPort")
    # A port that is a reference is a database's.
    numbers = isinstance(first, int) and isinstance(last, int)
    covers = numbers and rule["fromPort"] <= 443 <= rule["toPort"]
    return rule["ipProtocol"] == "-1" or (rule["ipProtocol"] in ("tcp", "6") and covers)


def _properties(resource: Any) -> Any:
    assert isinstance(resource, CfnResource)
    return Stack.of(resource).resolve(resource._cfn_properties)
