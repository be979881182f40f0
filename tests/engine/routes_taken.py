"""The routes that the table has and that an execution took, as pairs of states."""

from itertools import pairwise

from surestep.core.routes import RUN, SOURCE, Fork

# The routes into and out of these states need a person, and have tests of their own.
WITH_A_PERSON = {"Ask", "Answered?", "Wait for approval"}


def every_route():
    found = set()
    for name, route in (RUN | SOURCE).items():
        ways = [*route.routes.values(), route.otherwise] if isinstance(route, Fork) else []
        ways += [getattr(route, way) for way in ("then", "on_error") if hasattr(route, way)]
        found |= {(name, to) for to in ways}
    return found


def routes_with_a_person():
    return {pair for pair in every_route() if WITH_A_PERSON & set(pair)}


def routes_taken(stack, workflow, run_id):
    entered = (event.get("stateEnteredEventDetails") for event in stack.history(workflow, run_id))
    names = [state["name"] for state in entered if state]
    return {pair for part in (RUN, SOURCE) for pair in pairwise(n for n in names if n in part)}
