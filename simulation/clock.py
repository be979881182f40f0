"""Virtual time. One process runs at a time, until it sleeps, so a seed fixes the whole order."""

import heapq
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

from greenlet import getcurrent, greenlet

from surestep.engine.world import Clock

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class Process(greenlet):
    """An execution, one invocation of a task, or a message on its way."""

    name = "world"
    began = 0.0


class VirtualClock(Clock):
    def __init__(self, random: Random, *, tracing: bool) -> None:
        self.time = 0.0
        self.trace: list[str] = []
        self._random, self._tracing = random, tracing
        self._queue: list[tuple[float, int, Process]] = []
        self._order = count()
        self._main = getcurrent()

    @property
    def process(self) -> Process:
        current = getcurrent()
        return current if isinstance(current, Process) else Process()

    def start(self, name: str, work: Callable[[], object], after: float = 0) -> Process:
        process = Process(work, self._main)
        process.name, process.began = name, self.time + after
        self.wake(process, after)
        return process

    def wake(self, process: Process, after: float = 0) -> None:
        heapq.heappush(self._queue, (self.time + after, next(self._order), process))

    def block(self) -> None:
        """Until another process wakes this one."""
        self._main.switch()

    def run(self) -> None:
        """Until nothing is in flight."""
        while self._queue:
            self.time, _, process = heapq.heappop(self._queue)
            process.switch()

    def log(self, text: str) -> None:
        if self._tracing:
            self.trace.append(f"{self.time:9.3f}  {self.process.name:<28} {text}")

    def sleep(self, seconds: float) -> None:
        self.wake(self.process, seconds)
        self.block()

    def now(self) -> datetime:
        return EPOCH + timedelta(seconds=self.time)

    def monotonic(self) -> float:
        return self.time

    def luck(self) -> float:
        return self._random.random()
