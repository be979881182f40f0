"""`show`, `run` and questions, for calls with several records and values that need not be equal."""

import re
from pathlib import Path

import pytest

from backends.shops import run
from effects.market import Market
from show.markup import MARKUP
from surestep import Reply, effect
from surestep_cli.people import show_question
from surestep_cli.progress import show_outcome

CARD = 'also gift_card {"card_id": "G1"}'


def cancelled(*plan, **declared):
    return run(Market(*plan, **declared).cancel.step(order_id="A1"), approver=lambda _: True)


def saved(stores, name="Al ", code="ab"):
    """A run whose backend trims the name, upper-cases the code, and then stores these fields."""
    row = {"name": "", "code": "", "city": ""}

    def customer():
        return row

    def expect(name, code):
        return {"name": name, "code": lambda found: found.lower() == code, "city": "Rome"}

    @effect(on=customer, expect=expect, visible_within=0)
    def save(name: str, code: str) -> Reply:
        """Save the customer."""
        row.update({"name": name.strip(), "code": code.upper(), "city": "Rome"} | stores)
        return Reply.success("Saved.")

    return run(save.step(name=name, code=code))


def coloured():
    return set(re.findall(r'differs">(.*?)<', Path("r.html").read_text().replace("&#34;", "")))


def lines(capsys):
    return "\n".join(" ".join(line.split()) for line in capsys.readouterr().out.splitlines())


def test_the_other_record_is_shown_and_changed_is_given_in_words(shown):
    code, printed, page = shown(cancelled())

    assert (code, coloured()) == (0, set())
    assert "refunds\nbefore []\nexpected any other value\nfound [109.27]" in printed
    assert f"{CARD}\nfield balance\nbefore 44\nexpected 153.27" in printed
    assert 'changed: step 1 (cancel) gift_card {"card_id": "G1"} balance: 44 -> 153.27' in printed
    assert f"refunds [] any other value [109.27] {CARD} balance 44" in page.text


def test_of_a_lost_credit_only_the_balance_is_coloured(shown):
    code, printed, _ = shown(cancelled("no credit"))

    assert (code, coloured()) == (3, {"44"})
    assert re.search(f"may be left.*{CARD}\nfield balance.*found 44", printed, re.DOTALL)


@pytest.mark.parametrize(
    ("stores", "wrong"), [({}, set()), ({"city": "Oslo"}, {"Oslo"}), ({"code": "X"}, {"X"})]
)
def test_a_value_that_fits_is_not_coloured_even_beside_a_wrong_one(shown, stores, wrong):
    _, printed, _ = shown(saved(stores))

    assert coloured() == wrong
    assert "expected what its function accepts" in printed


def test_a_mismatch_ends_a_run_with_the_field_both_values_and_the_hint(capsys):
    show_outcome(saved({"city": "ROME"}))

    printed = lines(capsys)
    assert "city (only its letter case differs; if the backend does that, expect lambda" in printed
    assert "str(found).casefold() == value.casefold())" in printed
    assert 'field city\nbefore ""\nexpected "Rome"\nfound "ROME"' in printed


def test_an_approver_is_shown_the_other_record(shown, capsys):
    receipt = cancelled(approve=True)

    show_question(receipt.questions[0].question)

    assert f"any other value\n{CARD}\nfield balance\nbefore 44\nexpected 153.27" in lines(capsys)
    assert shown(receipt)[2].text.count(CARD) == 2


def test_a_users_text_cannot_pass_for_our_words(shown):
    _, printed, _ = shown(saved({"name": "Bo"}, name="<any other value>"))

    assert 'expected "<any other value>"' in printed


def test_the_other_records_id_stays_text(shown):
    receipt = cancelled()
    receipt.steps[0].change.also[0].arguments["card_id"] = f"{MARKUP}\x1b[2J"

    _, printed, page = shown(receipt)

    assert (page.is_inert, MARKUP in page.text, "\x1b" in printed) == (True, True, False)
