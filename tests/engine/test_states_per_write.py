"""What a write costs in states. benchmarks/work_per_write.py also counts its storage calls."""

from surestep_cli.testing import call, turns


def states_entered(stack, writes):
    def script(talk):
        addresses = (f"{number + 1} New Street" for number in range(writes))
        moves = (call("change_address", order_id=talk.prompt, address=to) for to in addresses)
        return turns(*moves)(talk)

    with stack.script(script):
        receipt = stack.run("support", {"customer_id": "sample", "message": "A1"}).receipt
    assert [step.status for step in receipt.steps] == ["verified"] * writes
    history = stack.history("support", receipt.run_id)
    return sum("stateEnteredEventDetails" in event for event in history)


def test_each_further_clean_write_of_an_agent_enters_six_states(stack):
    assert states_entered(stack, 4) - states_entered(stack, 2) == 2 * 6
