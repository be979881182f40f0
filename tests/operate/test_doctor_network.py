"""The doctor reads a VPC that synth could not judge. The VPC is moto's."""

import json

import boto3
import pytest
from werkzeug import Response

from operate.test_doctor import NOVA, Laptop
from surestep_cli.local.cloud import Cloud

pytestmark = pytest.mark.ci


class Account:
    """An agent and its executor, in a subnet that has no way out until a test makes one."""

    def __init__(self, laptop, endpoint):
        self.laptop, self.ec2 = laptop, boto3.client("ec2", endpoint_url=endpoint)
        self.vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        (self.subnet, self.table), (self.edge, self.edge_table) = map(self._subnet, (1, 2))
        self.group = self.ec2.create_security_group(
            GroupName="functions", Description="functions", VpcId=self.vpc
        )["GroupId"]
        laptop.aws |= {"cloudformation": self._stack, "lambda": self._function}

    def check(self):
        code, checks = self.laptop.doctor("--stack", "Shop")
        assert code == (checks["network"]["status"] == "failed")
        return checks["network"]["status"], checks["network"]["detail"]

    def route(self, table, to="0.0.0.0/0", **target):
        self.ec2.create_route(RouteTableId=table, DestinationCidrBlock=to, **target)

    def internet(self, table):
        gateway = self.ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        self.ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=self.vpc)
        self.route(table, GatewayId=gateway)

    def endpoint(self, service, **how):
        name = f"com.amazonaws.us-east-1.{service}"
        self.ec2.create_vpc_endpoint(VpcId=self.vpc, ServiceName=name, **how)

    def _subnet(self, number):
        made = self.ec2.create_subnet(VpcId=self.vpc, CidrBlock=f"10.0.{number}.0/24")["Subnet"]
        table = self.ec2.create_route_table(VpcId=self.vpc)["RouteTable"]["RouteTableId"]
        self.ec2.associate_route_table(RouteTableId=table, SubnetId=made["SubnetId"])
        return made["SubnetId"], table

    def _stack(self, _):
        outputs = {
            "ShopStateMachineArn": "arn",
            "ShopModel": f"us.{NOVA}",
            "ShopFunctionsInVpc0A1B2C3D": "executor agent",
        }
        members = "".join(
            f"<member><OutputKey>{key}</OutputKey><OutputValue>{value}</OutputValue></member>"
            for key, value in outputs.items()
        )
        stack = f"<StackStatus>CREATE_COMPLETE</StackStatus><Outputs>{members}</Outputs>"
        result = f"<DescribeStacksResult><Stacks><member>{stack}</member></Stacks>"
        return Response(f"<Response>{result}</DescribeStacksResult></Response>")

    def _function(self, request):
        role = request.path.split("/")[3]
        place = {"VpcId": self.vpc, "SubnetIds": [self.subnet], "SecurityGroupIds": [self.group]}
        configuration = {
            "FunctionArn": f"arn:aws:lambda:us-east-1:123456789012:function:{role}",
            "Handler": f"surestep.handlers.{role}.handler",
            "VpcConfig": place,
        }
        return Response(json.dumps(configuration))


@pytest.fixture
def account(tmp_path, monkeypatch):
    endpoint = Cloud.shared().endpoint
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("AWS_ENDPOINT_URL_EC2", endpoint)
    return Account(Laptop(tmp_path, monkeypatch), endpoint)


def test_an_isolated_subnet_fails_until_it_has_each_endpoint(account):
    account.endpoint("dynamodb", RouteTableIds=[account.table])
    account.endpoint("s3", RouteTableIds=[account.edge_table])
    status, detail = account.check()
    assert status == "failed"
    assert [name in detail for name in ("DynamoDB", "S3", "Bedrock")] == [False, True, True]

    account.endpoint("s3", RouteTableIds=[account.table])
    interface = {"VpcEndpointType": "Interface", "SubnetIds": [account.edge]}
    account.endpoint("bedrock-runtime", PrivateDnsEnabled=True, **interface)
    assert account.check()[0] == "ok"


def test_a_public_subnet_fails(account):
    account.internet(account.table)

    status, detail = account.check()
    assert (status, "gives a Lambda function no internet" in detail) == ("failed", True)


def test_a_nat_gateway_counts_if_it_has_a_way_out_and_the_security_group_allows_it(account):
    nat = account.ec2.create_nat_gateway(SubnetId=account.edge)["NatGateway"]["NatGatewayId"]
    account.route(account.table, NatGatewayId=nat)
    assert "its NAT gateway is in no public subnet" in account.check()[1]

    account.internet(account.edge_table)
    assert account.check()[0] == "ok"

    everything = [{"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}]
    account.ec2.revoke_security_group_egress(GroupId=account.group, IpPermissions=everything)
    status, detail = account.check()
    assert (status, "port 443" in detail) == ("failed", True)


def test_a_route_to_another_network_makes_it_a_warning(account):
    hub = account.ec2.create_transit_gateway()["TransitGateway"]["TransitGatewayId"]
    account.route(account.table, "10.8.0.0/16", TransitGatewayId=hub)

    assert account.check()[0] == "warning"
