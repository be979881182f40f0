"""The one construct that a workflow needs."""

import sys
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from types import ModuleType

from aws_cdk import CfnOutput, Duration, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from surestep import AgentWorkflow, Workflow
from surestep.core.routes import PLANNED, RESOLVE, RUN
from surestep.engine.contract import check_defined_steps
from surestep.on_aws.ledger import OPEN_INDEX
from surestep_cdk import bounds, versions
from surestep_cdk.findings import accept_wildcard
from surestep_cdk.functions import Functions, StrPath, state_machine
from surestep_cdk.intake import Intake
from surestep_cdk.jobs import Jobs
from surestep_cdk.model import grant_model, model_of
from surestep_cdk.monitoring import Monitoring
from surestep_cdk.network import Network
from surestep_cdk.secrets import Secrets, grant_secrets
from surestep_cdk.settings import Settings, SettingsError
from surestep_cdk.storage import Storage, grant_objects
from surestep_cdk.verify_loop import VerifyLoop

SWEEP_MINUTES = 5
OWN_EXECUTIONS = "The executions of this one state machine."


class VerifiedWorkflow(Construct):
    """A workflow's state machine, functions, reconciler, receipts and alarms.

    Grant your backend to `executor` (write), `verifier` (read only) and `undoer`. An
    `AgentWorkflow` also has `agent`, which runs the model and the read tools (read only).

    Args:
        workflow: Where the `Workflow` or `AgentWorkflow` is, as "module:name".
        source: The folder that holds that module, or its package, imported. All of it is bundled.
        requirements: A pip requirements file of what that code imports besides Surestep.
            By default, the requirements.txt in `source`, if there is one.
        environment: Variables for that code, such as a table's name.
        storage: A ledger and bucket from elsewhere. By default the stack gets its own.
        jobs: The job server whose tools the agent takes from `job_tools()`.
        vpc: Where the functions that touch the backend run. Let them in with `connections`.
        vpc_subnets: By default its private subnets, as for any Lambda function.
        security_groups: By default one new group, which lets everything out.
        secrets: For each name that the code passes to `surestep.secret`, the secret of each
            role: {"database_url": {"executor": writer, "undoer": writer, "verifier": reader}}.
        queue: Each of its messages starts one run. Bad ones go to `intake.dead_letters`.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        workflow: str,
        source: StrPath | ModuleType | None = None,
        requirements: StrPath | None = None,
        environment: Mapping[str, str] | None = None,
        storage: Storage | None = None,
        jobs: Jobs | None = None,
        vpc: ec2.IVpc | None = None,
        vpc_subnets: ec2.SubnetSelection | None = None,
        security_groups: Sequence[ec2.ISecurityGroup] | None = None,
        secrets: Secrets | None = None,
        queue: sqs.IQueue | None = None,
    ) -> None:
        super().__init__(scope, id)
        stack, settings = Stack.of(self), Settings.of(self)
        self.storage = storage = storage or Storage.of(self)
        worst = bounds.checked_worst_case(settings, jobs=bool(jobs))
        model = model_of(stack, settings.model)

        self._network = Network(self, vpc, vpc_subnets, security_groups)
        functions = Functions(self, source, requirements, environment or {}, self._network)
        with functions.importing():
            definition = resolve_name(workflow)
        if not isinstance(definition, Workflow | AgentWorkflow):
            raise SettingsError(f"{workflow} is not a surestep.Workflow or AgentWorkflow.")
        check_defined_steps(sys.modules[workflow.partition(":")[0]])
        self.name = definition.name
        service = f"{stack.stack_name}-{self.name}"
        functions.environment |= settings.environment() | storage.environment()
        functions.environment |= {
            "SURESTEP_WORKFLOW": workflow,
            "SURESTEP_WORKFLOW_NAME": self.name,
            "SURESTEP_MODEL": model,
            "POWERTOOLS_SERVICE_NAME": service,
            # So that a set in a request is listed in the same order by every function.
            "PYTHONHASHSEED": "0",
        }

        self.recorder = functions.add("Recorder", "recorder", bounds.RECORDER_SECONDS)
        storage.grant_ledger(self.recorder, "run", put=True)
        for prefix in ("receipts/", "resolutions/"):
            grant_objects(self.recorder, storage.bucket, prefix, "GetObject", "PutObject")
        self.questions = Monitoring.of(self).questions
        self.questions.grant_publish(self.recorder)
        self.recorder.add_environment("SURESTEP_QUESTIONS_TOPIC", self.questions.topic_arn)

        self.executor = functions.add("Executor", "executor", settings.attempt_seconds)
        storage.grant_ledger(self.executor, "work", "fault")
        storage.grant_payloads(self.executor)

        self._agent: lambda_.Function | None = None
        if isinstance(definition, AgentWorkflow):
            self._agent = functions.add("Agent", "agent", settings.attempt_seconds)
            storage.grant_ledger(self._agent, "agent", "fault")
            storage.grant_payloads(self._agent)
        grant_model(self._agent or self.executor, model)
        if jobs:
            jobs.connect(self._agent or self.executor)

        self.verifier = functions.add("Verifier", "verifier", bounds.VERIFIER_SECONDS)
        storage.grant_ledger(self.verifier, "run", "work", "undo", "hold", "fault")
        grant_objects(self.verifier, storage.bucket, "receipts/", "GetObject")

        self.undoer = functions.add("Undoer", "undoer", bounds.UNDOER_SECONDS)
        storage.grant_ledger(self.undoer, "undo", "fault")

        roles = {
            "recorder": self.recorder,
            "executor": self.executor,
            "verifier": self.verifier,
            "undoer": self.undoer,
            **({"agent": self._agent} if self._agent else {}),
        }
        grant_secrets(secrets or {}, roles)
        versions.publish(list(roles.values()))
        loop = VerifyLoop(self, "Loop", RUN if self._agent else PLANNED, roles)
        self.state_machine = state_machine(self, loop.start, worst.seconds, list(roles.values()))
        settling = {name: roles[name] for name in ("verifier", "recorder")}
        resolver = VerifyLoop(self, "Resolver", RESOLVE, settling)
        self.resolver = state_machine(
            resolver, resolver.start, bounds.RESOLVE_SECONDS, list(settling.values())
        )
        self.reconciler = functions.add("Reconciler", "reconciler", 120, megabytes=512)
        self._reconcile_with(self.reconciler)
        versions.grant_pruning(self.reconciler, list(roles.values()))
        self._grant_execution_status(self.reconciler, self.recorder)
        Monitoring.of(self).watch(self.name, service, self.recorder, self.reconciler)
        self.intake = queue and Intake(functions, self.name, queue, self.state_machine, storage)

        # The description tells the command line whose workflow this is.
        title = self.name.title().replace("_", "")
        CfnOutput(
            stack,
            f"{title}StateMachineArn",
            value=self.state_machine.state_machine_arn,
            description=workflow,
        )
        CfnOutput(stack, f"{title}ReceiptBucket", value=storage.bucket.bucket_name)
        CfnOutput(stack, f"{title}Ledger", value=storage.ledger.table_name)
        CfnOutput(stack, f"{title}ResolverArn", value=self.resolver.state_machine_arn)
        CfnOutput(stack, f"{title}Model", value=model)

    @property
    def agent(self) -> lambda_.Function:
        if not self._agent:
            raise SettingsError(f"{self.name} is a planned Workflow: its agents run in `executor`.")
        return self._agent

    @property
    def connections(self) -> ec2.Connections:
        """Those of the functions in the VPC, as in `database.connections.allow_from`."""
        return self._network.connections

    @property
    def _executions(self) -> str:
        name = self.state_machine.state_machine_name
        return Stack.of(self).format_arn(service="states", resource=f"execution:{name}:*")

    def _grant_execution_status(self, *functions: lambda_.Function) -> None:
        """A policy apart: the machine depends on the recorder, and that on its role's own."""
        machines = Stack.of(self).format_arn(service="states", resource="stateMachine:*")
        policy = iam.Policy(self, "ExecutionStatus", roles=[f.role for f in functions if f.role])
        for action, arn, why in (
            ("states:DescribeExecution", self._executions, OWN_EXECUTIONS),
            ("states:ListExecutions", machines, "The name of a replaced machine is not known."),
        ):
            policy.add_statements(iam.PolicyStatement(actions=[action], resources=[arn]))
            accept_wildcard(policy, arn, why)

    def _reconcile_with(self, reconciler: lambda_.Function) -> None:
        """A stop or a timeout skips every Catch, and its event can be lost: so also sweep."""
        machine, ledger = self.state_machine, self.storage.ledger.table_arn
        reconciler.add_environment("SURESTEP_STATE_MACHINE", machine.state_machine_arn)
        machine.grant_start_execution(reconciler)
        accept_wildcard(reconciler, self._executions, OWN_EXECUTIONS)
        for action, resource in (
            ("states:DescribeStateMachine", machine.state_machine_arn),
            ("states:DescribeStateMachineForExecution", self._executions),
            ("dynamodb:GetItem", ledger),
            ("dynamodb:Query", f"{ledger}/index/{OPEN_INDEX}"),
        ):
            reconciler.add_to_role_policy(
                iam.PolicyStatement(actions=[action], resources=[resource])
            )

        ended = events.EventPattern(
            source=["aws.states"],
            detail_type=["Step Functions Execution Status Change"],
            detail={
                "stateMachineArn": [machine.state_machine_arn],
                "status": ["FAILED", "TIMED_OUT", "ABORTED"],
            },
        )
        sweep = events.Schedule.rate(Duration.minutes(SWEEP_MINUTES))
        events.Rule(
            self, "Ended", event_pattern=ended, targets=[targets.LambdaFunction(reconciler)]
        )
        events.Rule(self, "Sweep", schedule=sweep, targets=[targets.LambdaFunction(reconciler)])
