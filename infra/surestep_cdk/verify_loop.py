"""The state machine's graph. Tasks say what comes next, and every Choice fails by default."""

from aws_cdk import Duration
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from surestep.engine.cursor import Next
from surestep_cdk.bounds import TASK_RETRIES
from surestep_cdk.functions import invoke

# With a job's server and worker for each, three fit a new account's ten concurrent Lambdas.
GATHER_AT_ONCE = 3

UNCLOSED = (
    "The run could not be closed, so its outcome is not known yet. The reconciler will close it: "
    "look for receipts/<execution name>.json in the payload bucket."
)


class VerifyLoop(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        recorder: lambda_.Function,
        executor: lambda_.Function,
        verifier: lambda_.Function,
        undoer: lambda_.Function,
    ) -> None:
        super().__init__(scope, id)
        self.executor, self.verifier = executor, verifier

        validate = self._task(
            "Validate",
            recorder,
            "validate",
            {
                "input.$": "$",
                "execution.$": "$$.Execution.Id",
                "started.$": "$$.Execution.StartTime",
            },
        )
        count_gathered = self._task("Count sources", recorder, "count_gathered")
        execute = self._task("Execute", executor, "execute", retry=False)
        read_back = self._task("Read back", verifier, "read_back")
        undo = self._task("Undo", undoer, "undo", retry=False)
        read_undo_back = self._task("Read undo back", verifier, "read_undo_back")
        read_all = self._task("Read all and commit", verifier, "read_all")
        roll_back = self._task("Choose rollback", recorder, "choose_rollback")
        receipt = self._task(
            "Write receipt",
            recorder,
            "write_receipt",
            {"cursor.$": "$", "execution.$": "$$.Execution"},
        )
        rejected = self._fail("Rejected", "Surestep.Rejected")
        unclosed = sfn.Fail(self, "Unclosed", error="Surestep.Unclosed", cause=UNCLOSED)
        gather = self._gather()

        self._route(
            validate,
            "Valid?",
            {
                Next.GATHER: gather.next(count_gathered),
                Next.EXECUTE: execute,
                Next.ROLL_BACK: roll_back,
                Next.RECEIPT: receipt,
                Next.REJECTED: rejected,
            },
            otherwise=unclosed,
        )
        self._route(count_gathered, "Enough?", {Next.EXECUTE: execute}, otherwise=roll_back)
        self._route(
            execute,
            "Waiting?",
            {
                Next.WAIT_FOR_JOB: self._wait("Wait for job", execute),
                Next.PAUSE: self._wait("Pause", execute),
            },
            otherwise=read_back,
        )
        self._route(
            read_back,
            "Verdict?",
            {
                Next.EXECUTE: execute,
                Next.READ_AGAIN: self._wait("Settle", read_back),
                Next.UNDO: undo,
                Next.READ_ALL: read_all,
            },
            otherwise=roll_back,
        )
        undo.next(read_undo_back)
        self._route(
            read_undo_back,
            "Undone?",
            {
                Next.EXECUTE: execute,
                Next.UNDO: undo,
                Next.UNDO_AGAIN: self._wait("Settle undo", undo),
                Next.RECEIPT: receipt,
            },
            otherwise=roll_back,
        )
        self._route(
            read_all,
            "Committed?",
            {Next.RECEIPT: receipt, Next.READ_ALL_AGAIN: self._wait("Settle all", read_all)},
            otherwise=roll_back,
        )
        self._route(
            roll_back,
            "Anything to undo?",
            {Next.UNDO: undo, Next.RECEIPT: receipt},
            otherwise=unclosed,
        )
        self._route(
            receipt,
            "Outcome?",
            {
                Next.VERIFIED: sfn.Succeed(self, "Verified", output_path="$.outcome"),
                Next.FAILED: self._fail("Failed", "Surestep.Failed"),
                Next.REJECTED: rejected,
                Next.NEEDS_ATTENTION: self._fail("Needs attention", "Surestep.NeedsAttention"),
                Next.CLOSED: self._fail("Already closed", "Surestep.Closed"),
            },
            otherwise=unclosed,
        )

        # A write or an undo may have landed although its task failed, so both are read back.
        _catch(execute, read_back)
        _catch(undo, read_undo_back)
        for task in (gather, count_gathered, read_back, read_undo_back, read_all):
            _catch(task, roll_back)
        for task in (validate, roll_back, receipt):
            task.add_catch(unclosed)
        self.start = validate

    def _gather(self) -> sfn.Map:
        """The same execute and read-back for each source, with nothing to undo."""
        execute = self._task("Gather source", self.executor, "execute", retry=False)
        read_back = self._task("Check source", self.verifier, "read_back")
        done = sfn.Succeed(self, "Source done", output_path="$.step")
        self._route(
            execute,
            "Source waiting?",
            {
                Next.WAIT_FOR_JOB: self._wait("Wait for source job", execute),
                Next.PAUSE: self._wait("Pause source", execute),
            },
            otherwise=read_back,
        )
        self._route(
            read_back,
            "Source verdict?",
            {Next.EXECUTE: execute, Next.READ_AGAIN: self._wait("Settle source", read_back)},
            otherwise=done,
        )
        _catch(execute, read_back)
        # Done is not passed: only a verdict in the ledger makes a source count.
        _catch(read_back, done)
        gather = sfn.Map(
            self,
            "Gather",
            items_path="$.gather",
            max_concurrency=GATHER_AT_ONCE,
            result_path="$.gather",
        )
        return gather.item_processor(execute)

    def _task(
        self,
        name: str,
        function: lambda_.Function,
        task: str,
        payload: dict[str, object] | None = None,
        *,
        retry: bool = True,
    ) -> sfn.TaskStateBase:
        """`retry` is off where the protocol owns the retry: attempts, and tries at an undo."""
        state = invoke(self, name, function, {"task": task} | (payload or {"cursor.$": "$"}))
        if retry:
            state.add_retry(interval=Duration.seconds(1), max_attempts=TASK_RETRIES)
        return state

    def _route(
        self,
        task: sfn.TaskStateBase,
        question: str,
        routes: dict[Next, sfn.IChainable],
        *,
        otherwise: sfn.IChainable,
    ) -> None:
        choice = sfn.Choice(self, question)
        for answer, state in routes.items():
            choice.when(sfn.Condition.string_equals("$.next", answer.value), state)
        task.next(choice.otherwise(otherwise))

    def _wait(self, name: str, then: sfn.IChainable) -> sfn.IChainable:
        return sfn.Wait(self, name, time=sfn.WaitTime.seconds_path("$.wait")).next(then)

    def _fail(self, name: str, error: str) -> sfn.Fail:
        return sfn.Fail(self, name, error=error, cause_path="$.cause")


def _catch(state: sfn.TaskStateBase | sfn.Map, then: sfn.IChainable) -> None:
    state.add_catch(then, result_path="$.error")
