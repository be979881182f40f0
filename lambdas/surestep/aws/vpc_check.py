"""Whether functions in a VPC can reach the AWS services that they call.

Synth asks this of a template, and the doctor of an account.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from surestep.secrets import IDS

# The stack output, one for each construct, that lists its functions in a VPC.
OUTPUT = "FunctionsInVpc"
BEDROCK = "bedrock-runtime"
JOB_SERVER = "job server"
# For each service, by the last part of its endpoint's name: what to call it, and what to add.
SERVICES = {
    "dynamodb": ("DynamoDB", "a gateway endpoint for dynamodb"),
    "s3": ("S3", "a gateway endpoint for s3"),
    BEDROCK: ("Bedrock", "an interface endpoint for bedrock-runtime"),
    "secretsmanager": ("Secrets Manager", "an interface endpoint for secretsmanager"),
    JOB_SERVER: ("the job server's Function URL", ""),
}


@dataclass(frozen=True)
class Subnet:
    name: str
    way_out: bool
    """Whether its default route leads to a NAT gateway, or to anything else but the internet's."""

    public: bool
    endpoints: frozenset[str]


@dataclass(frozen=True)
class Placed:
    """A function in a VPC."""

    role: str
    variables: Collection[str]
    """The names of its environment variables."""

    subnets: Sequence[Subnet]
    https_out: bool
    """Whether its security groups let anything out on port 443."""


@dataclass(frozen=True)
class Gaps:
    certain: list[str]
    possible: list[str]


def gaps(functions: Sequence[Placed]) -> Gaps:
    """What one construct's functions could not reach, as sentences that say what to add."""
    has_agent = any(function.role == "agent" for function in functions)
    cut_off: dict[str, list[Subnet]] = {}
    certain, possible = [], []
    for function in functions:
        if {"HTTPS_PROXY", "https_proxy"} & set(function.variables):
            continue
        if not function.https_out:
            certain.append("The security groups let nothing out on port 443, which AWS needs.")
        for service in _called_by(function, has_agent):
            for subnet in function.subnets:
                if not (subnet.way_out or service in subnet.endpoints):
                    cut_off.setdefault(service, []).append(subnet)
    for service, subnets in cut_off.items():
        if service == BEDROCK and not has_agent:
            # Steps are made from a request, so nothing here knows whether any has an agent.
            possible.append(f"{_sentence(service, subnets)} Steps that use no model need neither.")
        else:
            certain.append(_sentence(service, subnets))
    if any(subnet.public for subnets in cut_off.values() for subnet in subnets):
        (certain or possible).append("A public subnet gives a Lambda function no internet.")
    return Gaps(list(dict.fromkeys(certain)), possible)


def _called_by(function: Placed, has_agent: bool) -> Iterator[str]:
    yield "dynamodb"
    if function.role != "undoer":
        yield "s3"
    if function.role == ("agent" if has_agent else "executor"):
        yield BEDROCK
    if IDS in function.variables:
        yield "secretsmanager"
    if "SURESTEP_JOBS_URL" in function.variables:
        yield JOB_SERVER


def _sentence(service: str, subnets: list[Subnet]) -> str:
    title, endpoint = SERVICES[service]
    names = ", ".join(sorted({subnet.name for subnet in subnets}))
    otherwise = f", or add {endpoint}" if endpoint else ""
    return f"{title} cannot be reached from {names}: use subnets with a NAT gateway{otherwise}."
