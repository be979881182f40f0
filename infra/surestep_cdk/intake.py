"""Starts a run for each message of an SQS queue."""

from aws_cdk import CfnOutput, Duration, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from surestep.client.stack import output_key
from surestep_cdk.access import executions_of
from surestep_cdk.findings import accept, accept_wildcard
from surestep_cdk.functions import Functions
from surestep_cdk.monitoring import Monitoring
from surestep_cdk.settings import Settings, SettingsError
from surestep_cdk.storage import Storage

# Lambda refuses a queue whose visibility timeout is shorter, and SQS's default is this.
STARTER_SECONDS = 30
STUCK_MINUTES = 15


class Intake(Construct):
    """The function that reads the queue, the queue for bad messages, and their alarms."""

    def __init__(
        self,
        functions: Functions,
        name: str,
        queue: sqs.IQueue,
        machine: sfn.StateMachine,
        storage: Storage,
    ) -> None:
        super().__init__(functions.scope, "Intake")
        _check_visibility(queue)
        stack = Stack.of(self)
        own = queue.dead_letter_queue if isinstance(queue, sqs.Queue) else None
        self.dead_letters = own.queue if own else self._new_dead_letters(queue.fifo)

        self.starter = starter = functions.add("Starter", "starter", STARTER_SECONDS)
        starter.add_environment("SURESTEP_STATE_MACHINE", machine.state_machine_arn)
        starter.add_environment("SURESTEP_DEAD_LETTERS", self.dead_letters.queue_url)
        starter.add_event_source(sources.SqsEventSource(queue, report_batch_item_failures=True))
        self.dead_letters.grant_send_messages(starter)
        storage.grant_ledger(starter)
        machine.grant_start_execution(starter)
        executions = executions_of(machine)
        starter.add_to_role_policy(
            iam.PolicyStatement(actions=["states:DescribeExecution"], resources=[executions])
        )
        accept_wildcard(starter, executions, "The executions of this one state machine.")

        monitoring = Monitoring.of(self)
        monitoring.alarm(
            f"{name}-DeadLetters",
            self.dead_letters.metric_approximate_number_of_messages_visible(),
            "A message started no run. It is in the dead-letter queue, with the reason.",
        )
        monitoring.alarm(
            f"{name}-QueueStuck",
            queue.metric_approximate_age_of_oldest_message(),
            f"A message has waited {STUCK_MINUTES} minutes for its run. See the starter's log.",
            threshold=STUCK_MINUTES * 60,
        )
        CfnOutput(stack, output_key(name, "IntakeQueueUrl"), value=queue.queue_url)
        CfnOutput(stack, output_key(name, "DeadLettersUrl"), value=self.dead_letters.queue_url)

    def _new_dead_letters(self, fifo: bool) -> sqs.Queue:
        made = sqs.Queue(
            self,
            "DeadLetters",
            fifo=fifo or None,
            enforce_ssl=True,
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            retention_period=Duration.days(14),
            removal_policy=Settings.of(self).removal_policy,
        )
        accept(made, "SQS3", "This is the dead-letter queue.")
        return made


def _check_visibility(queue: sqs.IQueue) -> None:
    resource = queue.node.default_child
    seconds = resource.visibility_timeout if isinstance(resource, sqs.CfnQueue) else None
    # A token is a huge negative number.
    if seconds is not None and 0 <= seconds < STARTER_SECONDS:
        raise SettingsError(
            f"The queue's visibility_timeout is {seconds} seconds, and Lambda needs at least "
            f"{STARTER_SECONDS}. AWS advises {6 * STARTER_SECONDS}."
        )
