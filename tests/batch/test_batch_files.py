import csv
import json

import pytest
from pydantic import BaseModel

from surestep.batches import request_file
from surestep.batches.pages import may_fail
from surestep.batches.records import Row, Summary
from surestep.engine.requests import parse
from surestep_cli.batches.following import exit_code_of
from surestep_cli.batches.reading import read_batch
from surestep_cli.batches.results import check_results_path, write_results
from surestep_cli.problem import BadInput

REQUESTS = [{"id": "007", "name": "Zoë, A"}, {"id": "8", "name": "B\u2028C"}]
ONE, TWO = (json.dumps(request, ensure_ascii=False) for request in REQUESTS)


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_batch(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "content", "numbers"),
    [
        ("a.jsonl", f"{ONE}\n{TWO}", [1, 2]),
        ("a.jsonl", f"\ufeff\r\n{ONE}\r\n \r\n{TWO}\r\n\r\n", [2, 4]),
        ("a.txt", f"{ONE}\r{TWO}".encode("utf-16"), [1, 2]),
        ("a.json", f"[{ONE},{TWO}]", [1, 1]),
        ("a.json", f"\ufeff\r\n[\r\n  {ONE} ,\r\n\r\n  {TWO}\r\n]\r\n", [3, 5]),
        ("a.csv", 'id,name\n007,"Zoë, A"\n8,B\u2028C', [2, 3]),
        ("a.CSV", '\ufeff\r\nid, name,\r\n007, "Zoë, A",\r\n,,\r\n8 ,B\u2028C,\r\n', [3, 5]),
        ("a.csv", "name;id\nZoë, A;007\nB\u2028C;8\n", [2, 3]),
        ("a.tsv", "id\tname\n007\tZoë, A\n8\tB\u2028C\n", [2, 3]),
    ],
)
def test_a_file_gives_the_same_batch_however_it_was_saved(read, name, content, numbers):
    found = read(name, content)

    assert [json.loads(line.text) for line in found] == REQUESTS
    assert [line.number for line in found] == numbers
    assert request_file.fingerprint(found) == request_file.fingerprint(
        read("b.jsonl", f"{ONE}\n{TWO}")
    )
    assert request_file.fingerprint(found) != request_file.fingerprint(
        read("b.jsonl", f"{TWO}\n{ONE}")
    )


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", f"{ONE}\n\n{TWO[:-1]}\n", "line 3 is not"),
        ("a.jsonl", f"{ONE}{TWO}", "line 1 is not"),
        ("a.jsonl", f'{ONE}\n{{"a": 1, "a": 2}}', "line 2 .*given twice"),
        ("a.jsonl", '{"a": NaN}', "line 1 .*NaN"),
        ("a.jsonl", '{"a":' * 100_000, "line 1 is not"),
        ("a.jsonl", f"{{}}\n{ONE}".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.json", f"[\n{ONE},\n]", "line 3 is not"),
        ("a.json", f"[\n{ONE}\n{TWO}]", "line 3 needs a comma"),
        ("a.json", f"[{ONE}]\n[{TWO}]", "line 1 needs a comma, or the ]"),
        ("a.json", f'[{ONE},\n{{"a": 1e999}}]', "line 2 .*infinite"),
        ("a.csv", "id,name\n1,Smith, J\n", "line 2 has 3 cells"),
        ("a.csv", "id,name\n1\n", "line 2 has 1 cells"),
        ("a.csv", "Refunds,\nid,name\n", "line 2 has a value under no name"),
        ("a.csv", 'id,name\n1,"open\n2,B\n', "line 2 is not valid CSV"),
        ("a.csv", "id,name\n1,A\nname,id\n", "line 3 repeats the header"),
        ("a.csv", "id,cents\n1,5\nTotal,5\n", "line 3 looks like a total"),
        ("a.csv", "id;cents\n1;1.200\n", "line 2, cents: 1.200 may be"),
        *[(name, empty, "no request") for name in ("a.jsonl", "a.csv") for empty in ("", "\n \n")],
        ("a.json", "[ ]", "no request"),
        ("a.csv", "id,name\n", "no request"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_line(read, name, content, said):
    with pytest.raises(BadInput, match=said):
        read(name, content)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ITEMS", 2), ("MAX_FILE_BYTES", 6)])
def test_a_file_past_a_limit_is_refused_and_one_at_it_is_not(read, monkeypatch, limit, value):
    monkeypatch.setattr(request_file, limit, value)

    assert len(read("a.jsonl", "{}\n" * 2)) == 2
    with pytest.raises(BadInput, match="over the limit"):
        read("a.jsonl", "{}\n" * 3)


def test_the_request_model_gives_csv_cells_their_types(read):
    class Refund(BaseModel):
        order: str
        cents: int
        urgent: bool = False
        note: str | None = None

    found = read("a.csv", "order,cents,urgent,note\n007,0120,TRUE,\n1e3,5,,no\n")

    assert [parse(Refund, line.text) for line in found] == [
        Refund(order="007", cents=120, urgent=True),
        Refund(order="1e3", cents=5, note="no"),
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a;=1", "a\r\n=1"])
def test_no_text_in_a_csv_of_results_can_become_a_formula(tmp_path, text):
    row = Row(item=1, line=1, run_id="-a-0000001", status="rejected", reason=text)

    write_results(tmp_path / "out.csv", [row], [request_file.Line.of(4, {"name": text})])

    with (tmp_path / "out.csv").open(newline="") as file:
        (written,) = csv.DictReader(file)
    pieces = [piece for cell in written.values() for piece in cell.replace("\n", ";").split(";")]
    assert [piece for piece in pieces if piece.strip().startswith(tuple("=+-@"))] == []
    assert written["reason"].replace("'", "") == text
    assert (written["line"], json.loads(written["request"])) == ("4", {"name": text})


def test_half_of_a_surrogate_pair_is_kept_through_to_the_results(read, tmp_path):
    row = Row(item=1, line=1, run_id="a-0000001", status="rejected")

    write_results(tmp_path / "out.jsonl", [row], read("a.jsonl", r'{"a": "\ud83d"}'))

    assert json.loads((tmp_path / "out.jsonl").read_bytes())["request"] == {"a": "\ud83d"}


@pytest.mark.parametrize("out", ["a.csv", "a.xlsx", "missing/b.csv"])
def test_results_that_would_be_lost_or_replace_the_requests_are_refused_first(tmp_path, out):
    (tmp_path / "a.csv").touch()

    with pytest.raises(BadInput, match="--out"):
        check_results_path(tmp_path / out, tmp_path / "a.csv")


def test_a_stated_share_is_kept_exactly_and_the_default_spares_a_short_batch():
    assert [may_fail(10_000, None), may_fail(8, None)] == [1_000, 5]
    assert [may_fail(10_000, 0.5), may_fail(8, 10), may_fail(8, 100)] == [50, 0, 8]


@pytest.mark.parametrize(
    ("other", "code"),
    {
        "answered": 0,
        **dict.fromkeys(["failed", "rejected", "not_started"], 1),
        "needs_attention": 3,
        **dict.fromkeys(["waiting", "running", "no_receipt"], 4),
    }.items(),
)
def test_the_command_succeeds_only_if_every_item_did(other, code):
    names = dict.fromkeys(["id", "workflow", "execution", "results"], "")

    assert exit_code_of(Summary(**names, items=2, verified=1, **{other: 1})) == code
