from typing import Any

import typer

from surestep_cli import options, terminal
from surestep_cli.offline import describe_model, offline_stack
from surestep_cli.problem import EXIT
from surestep_cli.progress import show_outcome, show_task


def demo(model: options.Model = None, as_json: options.Json = False) -> None:
    """Show a tool that lies, an agent that believes it, and the verified run. All offline."""
    terminal.reserve_stdout(as_json)
    with offline_stack(model, default_app=True) as stack:
        stack.warm("trip")
        from surestep_lab.baselines import TrustedTrip, three_legs
        from surestep_lab.grader import is_booked, live_bookings

        request = three_legs({"kind": "silent_drop", "step": 2, "times": 1})
        terminal.say(f"Offline, with {describe_model(model)}. Fares are synthetic.")
        terminal.say("The task: book JFK-CDG, CDG-HND and HND-JFK. The tool drops leg 2 once.")

        _heading("1. The tool lies")
        direct = TrustedTrip(stack, request)
        terminal.say(f"  book_flight(CDG-HND) answers {direct.book_directly(leg=2)}")
        terminal.say(f"  the table holds {len(live_bookings(stack, direct.run_id))} bookings")

        _heading("2. An agent that trusts its tools")
        trusted = TrustedTrip(stack, request)
        claim = trusted.naive_or_stopped()
        held = live_bookings(stack, trusted.run_id)
        terminal.say(f"  the agent says: {claim.text}")
        terminal.say(_holds(held), None if is_booked(request, held) else "red")
        if not any(trusted.faults_fired()):
            terminal.say("  it never tried to book leg 2, so the tool had nothing to drop")

        _heading("3. Surestep reads the table after every attempt")
        run_id = stack.start("trip", request)
        receipt = stack.follow("trip", run_id, show_task).receipt
        verified = live_bookings(stack, run_id)
        show_outcome(receipt)
        terminal.say(_holds(verified))

    claimed = sum(step.status == "verified" for step in receipt.steps)
    rows = [
        ("trusting agent", claim.booked, len(held), claim.usage.model_calls, claim.usage.tokens),
        ("Surestep", claimed, len(verified), receipt.usage.model_calls, receipt.usage.tokens),
    ]
    terminal.say()
    cells = [["unclear" if cell is None else cell for cell in row] for row in rows]
    terminal.table(("", "claims", "rows", "model calls", "tokens"), cells)
    if claim.booked is None:
        terminal.say("The trusting agent's answer, above, gives no clear number of bookings.")
    if not model:
        terminal.say("Scripted model: tokens are estimates from request size.")
    if as_json:
        keys = ("strategy", "claims", "rows", "model_calls", "tokens")
        terminal.document(
            {"model": receipt.model, "rows": [dict(zip(keys, row, strict=True)) for row in rows]}
        )
    raise typer.Exit(EXIT[receipt.status])


def _heading(text: str) -> None:
    terminal.say()
    terminal.say(text, "bold")


def _holds(bookings: list[dict[str, Any]]) -> str:
    routes = ", ".join(f"{booking['origin']}-{booking['destination']}" for booking in bookings)
    return f"  the table holds {len(bookings)}: {routes}" if bookings else "  the table holds none"
