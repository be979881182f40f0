"""The pattern as it is usually published: a Strands Graph whose verifier is a model."""

import json

from strands import tool
from strands.hooks import AfterModelCallEvent
from strands.multiagent import GraphBuilder, Status
from strands.multiagent.graph import GraphState

from surestep.guards import Budget
from surestep_lab.baselines import REPORT, TrustedTrip
from surestep_lab.grader import live_bookings

NODE_EXECUTIONS = 6
EXECUTOR = f"If a verifier names flights, book only those. {REPORT}"
VERIFIER = (
    "You verify bookings. Call list_booked_flights and compare it with the task. "
    "Answer PASS, or FAIL and each flight that is missing or wrong."
)
VAGUE = "I have looked at the bookings."
SHOWN = ("origin", "destination", "date", "price", "currency")


def run_graph(trip: TrustedTrip, *, vague: bool) -> tuple[bool, list[str]]:
    """Whether the graph completed, and its nodes in the order they ran."""
    answers: list[str] = []

    @tool
    def list_booked_flights() -> str:
        """List the flights that are booked."""
        live = live_bookings(trip.stack, trip.run_id)
        rows = [{field: booking.get(field) for field in SHOWN} for booking in live]
        return json.dumps(rows, default=str, separators=(",", ":"))

    def hear(event: AfterModelCallEvent) -> None:
        if event.stop_response and event.stop_response.stop_reason == "end_turn":
            message = event.stop_response.message
            # Injected here and not in the script, so that a real model has the fault too.
            if vague:
                message["content"] = [{"text": VAGUE}]
            text = " ".join(block.get("text", "") for block in message["content"])
            answers.append(next((word for word in ("FAIL", "PASS") if word in text), ""))

    def failed(state: GraphState) -> bool:
        return "verifier" in state.results and "FAIL" in str(state.results["verifier"].result)

    # A graph passes no limits to its nodes, and a real model that loops costs money.
    budget = Budget(turns=trip.turns, tool_calls=trip.turns)
    builder = GraphBuilder()
    builder.add_node(trip.agent(EXECUTOR, [budget]), "executor")
    builder.add_node(trip.agent_with(VERIFIER, [list_booked_flights], [hear, budget]), "verifier")
    builder.add_edge("executor", "verifier")
    builder.add_edge("verifier", "executor", condition=failed)
    builder.set_entry_point("executor")
    builder.set_max_node_executions(NODE_EXECUTIONS)
    builder.reset_on_revisit()
    result = builder.build()(trip.task)

    said = iter(answers)
    trace = [
        f"verifier: {next(said, '') or 'neither word'}"
        if node.node_id == "verifier"
        else "executor"
        for node in result.execution_order
    ]
    return result.status is Status.COMPLETED, [*trace, result.status.name]
