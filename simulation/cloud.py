"""Step Functions, Lambda and the network at their worst."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from botocore.exceptions import ClientError

from simulation.clock import VirtualClock
from simulation.scenario import Dice, Fault
from surestep.engine.driver import Execution, Json, TaskFailed
from surestep.engine.world import Killed

TIMEOUT = 120
LATENCY = 0.02

Result = TypeVar("Result")


class Stopped(Exception):
    """Ends an execution. Its tasks that are in flight go on."""


class Cloud:
    def __init__(self, clock: VirtualClock, dice: Dice, task: Callable[[Json], Json]) -> None:
        self.clock, self.dice, self._task = clock, dice, task
        self.running: dict[str, Callable[[], None]] = {}
        """How to stop each execution that has not ended."""

        self.crashes: list[str] = []
        """Errors of tasks that no fault explains."""

    def execute(self, name: str, request: Json) -> str:
        """Follow the routes, and return the error that the execution ends with, if any."""
        me, stopped, waiting = self.clock.process, False, False

        def release() -> None:
            nonlocal waiting
            if waiting:
                waiting = False
                self.clock.wake(me)

        def stop() -> None:
            nonlocal stopped
            stopped = True
            release()

        def invoke(event: Json) -> Json:
            nonlocal waiting
            replies: list[Json | None] = []

            def reply(answer: Json | None) -> None:
                replies.append(answer)
                if len(replies) == 1:
                    release()

            if not stopped:
                self.invoke(f"{me.name} {event['task']}", event, reply)
                waiting = True
                self.clock.block()
            if stopped:
                raise Stopped
            if replies[0] is None:
                raise TaskFailed("States.TaskFailed")
            return replies[0]

        self.running[name] = stop
        try:
            end, _ = Execution(name, self.clock.now(), invoke, self.clock.sleep).follow(request)
        except Stopped:
            return "stopped"
        finally:
            del self.running[name]
        return end.error

    def reach(self, call: Callable[[], Result]) -> Result:
        """A task calls out. It can stall or die on either side of the call."""
        self._travel()
        result = call()
        self._travel()
        return result

    def unreliable(self, service: object) -> Any:
        """The ledger or the bucket, behind a network."""
        return _Remote(self, service)

    def request(self, name: str, call: Callable[[], Result]) -> Result:
        def land() -> None:
            self.clock.log(f"{name} lands")
            with suppress(ClientError):
                call()

        if self._strikes(Fault.CALL_FAILS):
            raise ConnectionError(name)
        if self._strikes(Fault.CALL_LANDS_LATE):
            self.clock.start("network", land, after=self.dice.delay())
            raise ConnectionError(name)
        result = self.reach(call)
        if self._strikes(Fault.CALL_REPLY_LOST):
            raise ConnectionError(name)
        return result

    def invoke(self, name: str, event: Json, reply: Callable[[Json | None], None]) -> None:
        """`reply` is called at least once. None says that the task failed or timed out."""
        clock, dice, mild = self.clock, self.dice, event["task"] != "execute"

        def work() -> Json | None:
            try:
                answer = self._task(event)
            except (Killed, ConnectionError) as error:
                clock.log(f"fails with {error!r}")
            except Exception as error:
                self.crashes.append(f"{name} raised {error!r}")
            else:
                clock.log(f"-> {answer['next']} {answer['reason'] or answer['note']}")
                return None if dice.strikes(Fault.TASK_REPLY_LOST, mild) else answer
            return None

        clock.start(name, lambda: reply(None), after=TIMEOUT)
        if dice.strikes(Fault.TASK_REPEATED, mild):
            clock.start(f"{name} (copy)", work, after=dice.delay() if dice.coin() else 0)
        if not dice.strikes(Fault.TASK_LOST, True):
            late = dice.delay() if dice.strikes(Fault.TASK_LATE, mild) else 0
            clock.start(name, lambda: reply(work()), after=late)

    def _travel(self) -> None:
        if self.running and self.dice.strikes(Fault.STOPPED):
            self.dice.random.choice(list(self.running.values()))()
            if self.dice.coin():
                # The task that outlives its execution is the dangerous one.
                self.clock.sleep(self.dice.delay())
        if self._strikes(Fault.KILLED):
            raise Killed
        stalls = self._strikes(Fault.STALLS)
        self.clock.sleep(self.dice.delay() if stalls else self.clock.luck() * LATENCY)

    def _strikes(self, fault: Fault) -> bool:
        """Any task but the executor's is simply run again."""
        return fault in self.dice.odds and self.dice.strikes(
            fault, "execute" not in self.clock.process.name
        )


class _Remote:
    def __init__(self, cloud: Cloud, service: object) -> None:
        self._cloud, self._service = cloud, service

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._service, name)
        return lambda *args, **options: self._cloud.request(name, lambda: method(*args, **options))
