"""Transfers between accounts: repeats, opposite transfers, float noise, and what an undo leaves."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from effects.ways import fails, make, make_all, then
from guards.scripted_agents import Turn, agent_of, call
from surestep import CHANGED, Also, Plus, Reply, effect, resolve_here
from surestep.engine.contract import ContractError

A_TO_B = {"name": "A", "to": "B", "dollars": 10}


class Bank:
    def __init__(self, a=100, b=0, tidy=lambda balance: balance):
        self.accounts = {
            name: {"balance": balance, "owner": "al", "note": "old ", "version": 1}
            for name, balance in (("A", a), ("B", b), ("C", 0))
        }
        self.on_read = lambda name: None

        def account(name):
            self.on_read(name)
            return dict(self.accounts[name])

        def move(name, to, dollars):
            for one, change in ((name, -dollars), (to, dollars)):
                self.accounts[one]["balance"] = tidy(self.accounts[one]["balance"] + change)

        @effect(
            on=account,
            expect=lambda dollars: {"balance": Plus(-dollars)},
            also=lambda to, dollars: [Also(account, {"name": to}, {"balance": Plus(dollars)})],
            visible_within=0,
        )
        def transfer(name: str, to: str, dollars: float) -> Reply:
            """Move money."""
            move(name, to, dollars)
            return Reply.success("Moved.")

        transfer.undo(lambda name, to, dollars: move(to, name, dollars))
        self.account, self.transfer = account, transfer

    @property
    def balances(self):
        return [one["balance"] for one in self.accounts.values()]

    def setter(self, expect, changes, **declared):
        """An effect whose tool makes these changes and moves its version."""

        @effect(on=self.account, expect=expect, visible_within=0, **declared)
        def edit(name: str) -> Reply:
            """Edit an account."""
            self.accounts[name] |= changes | {"version": self.accounts[name]["version"] + 1}
            return Reply.success("Saved.")

        return edit


@pytest.mark.parametrize("way", ["plain agent", "agent workflow"])
def test_an_equal_transfer_is_a_repeat_although_the_balance_has_moved(way):
    bank = Bank()
    calls = [A_TO_B, A_TO_B | {"to": "C", "dollars": 5}, A_TO_B]
    make_all(way, [(bank.transfer, arguments) for arguments in calls])

    assert bank.balances == [85, 10, 5]


@pytest.mark.parametrize("way", ["plain agent", "agent workflow"])
def test_a_transfer_that_was_sent_back_can_be_made_again(way):
    bank = Bank(a=378.04)
    there = A_TO_B | {"dollars": 94.34}
    calls = [there, there | {"name": "B", "to": "A"}, there]

    assert make_all(way, [(bank.transfer, arguments) for arguments in calls]).succeeded
    assert bank.balances == pytest.approx([283.7, 94.34, 0])


def test_in_a_later_invocation_an_equal_transfer_is_new_once_the_balance_has_moved():
    bank, turn = Bank(), call("transfer", **A_TO_B)
    agent = agent_of([turn, Turn(text="Done."), turn], [bank.transfer])
    agent("Pay B.")
    bank.accounts["A"]["balance"] += 500
    agent("Pay B.")

    assert bank.balances == [580, 20, 0]


def test_opposite_transfers_do_not_wait_for_each_other():
    bank, both_hold_their_own = Bank(b=100), threading.Barrier(2)

    def meet(name):
        # Only if each run held one record could they meet here.
        with pytest.raises(threading.BrokenBarrierError):
            both_hold_their_own.wait(0.2)

    bank.on_read = meet
    back = {"name": "B", "to": "A", "dollars": 3}
    with ThreadPoolExecutor(2) as threads:
        runs = threads.map(lambda one: make("planned", bank.transfer, **one), [A_TO_B, back])

    assert [run.receipt.status for run in runs] == ["verified"] * 2
    assert bank.balances == [93, 107, 0]


def test_a_record_that_also_names_only_once_the_first_is_held_is_held_too():
    resolve_here()
    bank, payees = Bank(), iter("CB")
    assert make("planned", bank.setter(lambda: {"note": "unseen"}, {}), name="B").needs_a_person()
    bank.on_read = lambda name: name == "A" and bank.accounts["A"].update(note=next(payees, "B"))
    pay = bank.setter(
        lambda: {"balance": 0},
        {"balance": 0},
        also=lambda before: [Also(bank.account, {"name": before["note"]}, {"balance": Plus(100)})],
    )

    assert "may have left a change" in make("planned", pay, name="A").text
    assert bank.balances == [100, 0, 0]


def test_a_transfer_from_an_account_to_itself_is_only_refused():
    bank = Bank()
    outcome = make_all("agent workflow", [(bank.transfer, A_TO_B | {"to": "A"})], may_answer=True)

    assert (outcome.receipt.status, bank.balances) == ("answered", [100, 0, 0])
    assert "names one record twice" in outcome.receipt.refusals[0].why


@pytest.mark.parametrize("tidy", [lambda balance: balance, lambda balance: round(balance, 2)])
@pytest.mark.parametrize("off", [0, 0.01])
def test_a_large_sum_matches_with_its_noise_or_without_and_not_a_cent_off(way, tidy, off):
    bank = Bank(a=4246263.57, tidy=lambda balance: tidy(balance) + off)

    outcome = make(way, bank.transfer, **A_TO_B | {"dollars": 3260275.78})

    assert outcome.succeeded is (off == 0)


@pytest.mark.parametrize(("off", "status"), [(0, "failed"), (0.01, "needs_attention")])
def test_an_undo_that_leaves_only_float_noise_has_restored_the_record(off, status):
    bank = Bank(a=378.04)

    def send_back(name, to, dollars):
        bank.accounts[name]["balance"] += dollars + off
        bank.accounts[to]["balance"] -= dollars

    bank.transfer.undo(send_back)
    outcome = make_all("planned", [(bank.transfer, A_TO_B | {"dollars": 94.34}), then(fails)])

    assert bank.balances[0] != 378.04
    assert outcome.receipt.status == status


@pytest.mark.parametrize(
    ("written", "restored", "status"),
    [
        ("new", "old", "failed"),
        ("new", "older", "needs_attention"),
        ("old", "old", "needs_attention"),
    ],
)
def test_an_undo_may_be_tidied_unless_tidying_was_the_change(written, restored, status):
    bank = Bank()
    edit = bank.setter(lambda: {"note": written}, {"note": written})
    edit.undo(lambda: bank.accounts["A"].update(note=restored))

    assert make_all("planned", [(edit, {"name": "A"}), then(fails)]).receipt.status == status


@pytest.mark.parametrize(("wiper", "status"), [("undo", "needs_attention"), ("clerk", "failed")])
def test_an_undo_must_not_wipe_other_fields_though_somebody_else_may(wiper, status):
    bank = Bank()

    def wipe_if(who):
        bank.accounts["A"]["owner"] = None if who == wiper else bank.accounts["A"]["owner"]

    edit = bank.setter(lambda: {"note": "new"}, {"note": "new"})
    edit.undo(lambda before: wipe_if("undo") or bank.accounts["A"].update(note=before["note"]))
    outcome = make_all(
        "planned", [(edit, {"name": "A"}), then(lambda: wipe_if("clerk") or fails())]
    )

    assert (outcome.receipt.status, bank.accounts["A"]["note"]) == (status, "old ")
    assert ("left others blank: owner" in outcome.text) is (wiper == "undo")


def test_a_later_steps_late_write_does_not_pass_for_an_undo():
    bank = Bank()
    edit = bank.setter(lambda: {"note": "new"}, {"note": "new"})
    not_yet = bank.setter(lambda: {"note": "old ", "owner": "al"}, {})
    # Just as the undo is refused, the second step's write lands.
    edit.undo(lambda: bank.accounts["A"].update(note="old ") or fails())

    receipt = make_all("planned", [(edit, {"name": "A"}), (not_yet, {"name": "A"})]).receipt

    assert [left.step for left in receipt.left_behind] == [1, 2]


@pytest.mark.parametrize(("by", "status"), [("step", "verified"), ("clerk", "needs_attention")])
def test_a_later_step_may_move_a_changed_field_on(by, status):
    bank = Bank()
    first = bank.setter(lambda: {"note": "new", "version": CHANGED}, {"note": "new"})
    step = bank.setter(lambda: {"owner": "bo"}, {"owner": "bo"}), {"name": "A"}
    clerk = then(lambda: bank.accounts["A"].update(version=9))

    outcome = make_all("planned", [(first, {"name": "A"}), step if by == "step" else clerk])

    assert outcome.receipt.status == status


def test_a_function_of_the_old_number_is_a_counter_too(way):
    bank = Bank()

    @effect(
        on=bank.account,
        expect=lambda before: {"balance": lambda found: found == before["balance"] - 1},
        visible_within=0,
    )
    def take(name: str) -> Reply:
        """Take a dollar."""
        bank.accounts[name]["balance"] -= 1  # This stands for somebody else's sale.
        raise TimeoutError

    assert make(way, take, name="A").needs_a_person()


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        (lambda ctx: {"balance": ctx.before["balance"] - 1}, "must take `before` by name"),
        (lambda: {"note": lambda found, before: True}, "for note must take just one argument"),
        (lambda: {"note": {"at": CHANGED}}, "are for whole fields"),
    ],
)
def test_a_slip_in_expect_is_named_before_anything_is_sent(way, expect, said):
    bank = Bank()
    outcome = make(way, bank.setter(expect, {}), name="A")

    assert (outcome.succeeded, bank.accounts["A"]["version"]) == (False, 1)
    assert said in outcome.text


def test_a_misspelt_field_is_named():
    outcome = make("planned", Bank().setter(lambda: {"nite": "new"}, {"note": "new"}), name="A")

    assert "`on` gives no nite" in outcome.text


def test_a_field_that_a_dataclass_hides_cannot_pass_for_cleared(way):
    @dataclass
    class User:
        name: str = "al"
        token: str | None = field(default="t0ken", repr=False)

    def user():
        return User()

    @effect(on=user, expect=lambda: {"token": None})
    def revoke() -> Reply:
        """Revoke a token."""
        return Reply.success("Revoked.")

    outcome = make(way, revoke)

    assert (outcome.succeeded, "`repr=False` hides" in outcome.text) == (False, True)


def test_a_locate_that_cannot_take_the_answer_is_refused_at_once():
    with pytest.raises(ContractError, match="`locate` must take just one argument"):
        Bank().setter(lambda: {"note": "new"}, {}, locate=lambda answer, ctx: {})
