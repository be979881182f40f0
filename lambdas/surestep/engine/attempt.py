"""One invocation's share of an attempt: the step's work, and then its review."""

import time
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field
from strands import Agent, tool
from strands.hooks import AfterToolCallEvent
from strands.models import Model

from surestep.engine.context import STATE_KEY, Context
from surestep.engine.contract import CodeStep, ContractError, Step
from surestep.engine.feedback import feedback
from surestep.engine.records import Report, Usage
from surestep.engine.reminder import Reminder
from surestep.engine.run import Run
from surestep.engine.sends import Sends
from surestep.engine.suspended import JOB_INTERRUPT, SERVER_THROTTLED, JobServerThrottled, Progress
from surestep.engine.verdicts import Found, shorten
from surestep.engine.verify import read
from surestep.faults.hooks import ModelFaults, WriteFaults
from surestep.guards import Ending, TerminalStates, run_guarded, terminal_state
from surestep.observability import named, tags
from surestep.replies import Refused

# The stops of a reply that may have run into `reply_tokens`.
TOO_LONG = ("max_tokens", "malformed_tool_use")


class OutOfTokens(Exception):
    """The whole run's budget is spent."""


class ModelThrottled(Exception):
    """The attempt can go on from its progress, once the quota has room."""


class JobRunning(Exception):
    """The attempt can go on from its progress, once its job has ended."""


class Review(BaseModel):
    """Your verdict on the work."""

    veto: bool = Field(description="true if the work must be done again")
    issues: list[str] = Field(description="what is wrong; empty if nothing is")


@dataclass
class Attempt:
    run: Run
    step: Step
    ctx: Context
    model: Model
    deadline: float
    """On the monotonic clock, early enough to leave time for the report."""

    progress: Progress
    earlier: Usage
    """What this attempt used before it was suspended."""

    usage: Usage = field(default_factory=Usage)
    tools: list[str] = field(default_factory=list)
    write_error: str = ""

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def act(self) -> Report:
        return self._write(self.step) if isinstance(self.step, CodeStep) else self._run_agent()

    def review(self, report: Report) -> None:
        """Add the reviewer's answer to the report. It has a whole budget, as the work had."""
        rules, verdict = self.run.rules(self.ctx.step), read(self.step, self.ctx)
        for _ in range(rules.reads - 1):
            # The verifier will read again too, and would find a match that has no review.
            if verdict.found not in (Found.UNKNOWN, Found.ABSENT) or rules.wait > self.seconds_left:
                break
            time.sleep(rules.wait)
            verdict = read(self.step, self.ctx)
        if verdict.found is not Found.MATCHES:
            return  # No tokens are spent on work that code already refuses.
        agent, task = self.step.reviewer(self.model, self.ctx)
        ending = self._ask(agent, task, Usage(), turns_used=0, writes=(), output=Review)
        if ending.stop == "throttled":
            raise ModelThrottled(ending.error)
        review = ending.output
        if not (ending.ok and isinstance(review, Review)):
            report.veto = f"the reviewer gave no verdict ({ending.stop}). {self._error_of(ending)}"
        elif review.veto:
            report.veto = shorten("; ".join(review.issues) or "no reason was given", 1_500)
        else:
            report.passed_review = verdict.evidence

    def _write(self, step: CodeStep) -> Report:
        """Called as a tool, with no model, so that claims and faults treat it as any write."""

        @tool
        def write() -> str:
            """Make the step's write."""
            step.write(self.ctx)
            return "written"

        agent = Agent(self.model, tools=[write], hooks=[TerminalStates()], callback_handler=None)
        self._watch_writes(agent, {"write"})
        if terminal_state(agent.tool.write()) != "SUCCESS":
            return Report(stop="error", error=self.write_error or "the write was not confirmed")
        return Report(stop="written", claimed="written", claimed_done=True)

    def _run_agent(self) -> Report:
        step, ctx, progress = self.step, self.ctx, self.progress
        agent = step.agent(self.model, ctx)
        if missing := set(step.writes) - set(agent.tool_names):
            raise ContractError(f"writes names {sorted(missing)}, which the agent does not have")
        prompt = progress.resume(agent) if progress.agent else self._prompt()
        self._watch_writes(agent, set(step.writes))
        reminder = Reminder(agent, step.writes) if step.writes else None
        if ctx.faults.named:
            agent.hooks.add_hook(ModelFaults(ctx.faults))
        stop_after = step.writes if step.stop_after_write else ()
        ending = self._ask(
            agent, prompt, self.earlier, progress.turns, writes=step.writes, stop_after=stop_after
        )
        progress.turns += ending.turns

        if ending.stop in ("interrupt", "throttled"):
            suspension = _suspension(ending)
            progress.keep(agent, ending.interrupts)
            raise suspension
        return Report(
            stop=ending.stop,
            claimed=ending.text or (reminder.why_not if reminder else ""),
            claimed_done=ending.ok and not ending.last_tool_failed,
            error=self.write_error if ending.ok else self._error_of(ending),
            fatal=ending.stop == "model_denied",
        )

    def _prompt(self) -> str:
        ctx = self.ctx
        prompt = self.step.prompt(ctx)
        if ctx.attempt == 1:
            return prompt
        earlier = {record.attempt: record for record in ctx.ledger.attempts(ctx.run_id, ctx.step)}
        reading = ctx.ledger.step(ctx.run_id, ctx.step).reading("attempt", ctx.attempt - 1)
        return f"{prompt}\n{feedback(earlier.get(ctx.attempt - 1), reading, self.step.writes)}"

    def _error_of(self, ending: Ending) -> str:
        limit = f" The setting reply_tokens allows {self.run.env.reply_tokens:,} tokens in a reply."
        return (ending.error or ending.stop) + (limit if ending.stop in TOO_LONG else "")

    def _watch_writes(self, agent: Agent, writes: set[str]) -> None:
        def note_error(event: AfterToolCallEvent) -> None:
            name, error = event.tool_use["name"], event.exception
            if name in writes:
                why = str(error) if isinstance(error, Refused) else error and named(error)
                self.write_error = f"{name} raised {why}" if why else ""

        agent.add_hook(note_error, AfterToolCallEvent)
        if not self.step.fenced:
            agent.hooks.add_hook(Sends(self.ctx, writes, self.progress.sent))
        if self.ctx.faults.named:
            agent.hooks.add_hook(WriteFaults(writes, lambda _: self.ctx.faults))

    def _ask(
        self, agent: Agent, prompt: Any, used: Usage, turns_used: int, **options: Any
    ) -> Ending:
        env = self.run.env
        run_left = env.run_tokens - self.run.ledger.tokens(self.run.id) - self.usage.tokens
        own_left = env.attempt_tokens - used.tokens
        agent.trace_attributes |= tags(self.run.id, self.ctx.step, self.ctx.attempt)
        ending = run_guarded(
            agent,
            prompt,
            bucket=env.bucket,
            run_id=self.run.id,
            turns=env.turns - turns_used,
            tool_calls=env.tool_calls - used.tool_calls,
            tokens=min(own_left, run_left),
            seconds=self.seconds_left,
            invocation_state={STATE_KEY: self.ctx},
            **options,
        )
        self.usage += Usage(**ending.usage)
        self.tools += ending.tools
        if ending.turns:
            self.progress.pauses_in_a_row = 0
        if ending.stop == "tokens" and run_left <= own_left:
            raise OutOfTokens(f"the run needs more than its {env.run_tokens:,} tokens")
        return ending


def _suspension(ending: Ending) -> Exception:
    if ending.stop == "throttled":
        return ModelThrottled(ending.error)
    if not all(interrupt.name.startswith(JOB_INTERRUPT) for interrupt in ending.interrupts):
        raise ContractError("the agent raised an interrupt, and nobody is there to answer it")
    if any(interrupt.reason == SERVER_THROTTLED for interrupt in ending.interrupts):
        return JobServerThrottled()
    return JobRunning()
