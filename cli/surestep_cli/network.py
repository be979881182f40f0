"""Reads from an account whether a stack's functions in a VPC can reach AWS."""

from collections.abc import Callable
from typing import Any

from surestep.aws.vpc_check import Gaps, Placed, Subnet, gaps

Json = dict[str, Any]

# A route to another network, which may have endpoints or a way out of its own.
_ELSEWHERE = ("TransitGatewayId", "VpcPeeringConnectionId", "CoreNetworkArn")


def gaps_of(names: list[str], client: Callable[[str], Any]) -> Gaps:
    """For the functions of one construct, which share their subnets and security groups."""
    functions = [client("lambda").get_function_configuration(FunctionName=n) for n in names]
    place, ec2 = functions[0].get("VpcConfig", {}), client("ec2")
    if not place.get("VpcId"):
        return Gaps([f"{names[0]} has been taken out of its VPC, by hand."], [])
    vpc = _Vpc(ec2, place["VpcId"])
    subnets = [vpc.subnet(id) for id in place["SubnetIds"]]
    groups = ec2.describe_security_groups(GroupIds=place["SecurityGroupIds"])["SecurityGroups"]
    https_out = any(
        rule["IpProtocol"] == "-1"
        or (rule["IpProtocol"] == "tcp" and rule["FromPort"] <= 443 <= rule["ToPort"])
        for group in groups
        for rule in group["IpPermissionsEgress"]
    )
    found = gaps(
        [
            Placed(
                function["Handler"].split(".")[-2],
                function.get("Environment", {}).get("Variables", {}),
                subnets,
                https_out,
            )
            for function in functions
        ]
    )
    account = functions[0]["FunctionArn"].split(":")[4]
    if found.certain and https_out and any(vpc.hides(id, account) for id in place["SubnetIds"]):
        doubt = "Unless another account or a connected network provides a way:"
        return Gaps([], [doubt, *found.certain, *found.possible])
    return found


def _serves(endpoint: Json, table: Json) -> bool:
    """An interface serves the whole VPC if it takes over the service's name; a gateway, routes."""
    if endpoint.get("VpcEndpointType") == "Interface":
        return bool(endpoint.get("PrivateDnsEnabled"))
    return table.get("RouteTableId") in endpoint.get("RouteTableIds", [])


class _Vpc:
    def __init__(self, ec2: Any, id: str) -> None:
        def listed(operation: str, key: str, filters: str = "Filters") -> list[Json]:
            pages = ec2.get_paginator(operation).paginate(
                **{filters: [{"Name": "vpc-id", "Values": [id]}]}
            )
            return list(pages.search(f"{key}[]"))

        self.tables = listed("describe_route_tables", "RouteTables")
        self.nats = listed("describe_nat_gateways", "NatGateways", "Filter")
        self.endpoints = listed("describe_vpc_endpoints", "VpcEndpoints")

    def subnet(self, id: str) -> Subnet:
        table, route = self._table(id), self._default_route(id)
        public = route.get("GatewayId", "").startswith("igw-")
        endpoints = frozenset(
            endpoint["ServiceName"].rpartition(".")[2]
            for endpoint in self.endpoints
            if endpoint["State"].lower() == "available" and _serves(endpoint, table)
        )
        if self._is_dead_end(route):
            return Subnet(f"{id} (its NAT gateway is in no public subnet)", False, False, endpoints)
        return Subnet(id, bool(route) and not public, public, endpoints)

    def hides(self, subnet: str, account: str) -> bool:
        """Whether there may be a way that this account cannot see."""
        table = self._table(subnet)
        return table.get("OwnerId") != account or any(
            route.keys() & _ELSEWHERE or route.get("GatewayId", "").startswith("vgw-")
            for route in table["Routes"]
        )

    def _table(self, subnet: str) -> Json:
        """A subnet with no table of its own uses the main one."""
        links = [(link, table) for table in self.tables for link in table.get("Associations", [])]
        own = [table for link, table in links if link.get("SubnetId") == subnet]
        return next(iter(own or [table for link, table in links if link.get("Main")]), {})

    def _default_route(self, subnet: str) -> Json:
        """Not a black hole, which is what a route to a deleted NAT gateway becomes."""
        for route in self._table(subnet).get("Routes", []):
            if route.get("DestinationCidrBlock") == "0.0.0.0/0" and route["State"] == "active":
                return dict(route)
        return {}

    def _is_dead_end(self, route: Json) -> bool:
        for nat in self.nats:
            if nat["NatGatewayId"] == route.get("NatGatewayId") and nat.get("SubnetId"):
                onward = self._default_route(nat["SubnetId"])
                return not onward or onward.get("NatGatewayId") == nat["NatGatewayId"]
        return False
