"""In any mix of layouts, each line is in exactly one record, or counted as not understood."""

import re
from collections import Counter

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from surestep import Refused
from surestep_reference.incident.logs import lines_of, read_log

# Each line has a mark, ID, which is made unique. An entry's first line has its level, LEVEL.
ENTRIES = [
    '{"time": "2030-03-01T10:00:00Z", "level": "LEVEL", "message": "ID"}',
    '{"logs": [{"level": "LEVEL", "message": "ID"}]}',
    '{\n  "level": "LEVEL", "message": "ID",\n  "order": "ID"\n}',
    '{"timestamp": 1898589600000, "message": "LEVEL:app:ID"}',
    '{"log": "LEVEL:app:ID\\n", "stream": "stdout", "time": "2030-03-01T10:00:00Z"}',
    "2030-03-01T10:00:00Z stderr P LEVEL:app:ID\n2030-03-01T10:00:00Z stderr F  ID",
    "web-1  | 2030-03-01 10:00:00,123 - app - LEVEL - ID",
    "2030-03-01 10:00:00,123 [LEVEL] ID\n\tat com.shop.Pay(ID)\nCaused by: ID",
    "2030-03-01 10:00:06.120 UTC [416] LEVEL:  ID\n2030-03-01 10:00:06.120 UTC [416] HINT:  ID",
    "logger=context userId=4 orgId=1 uname=pat t=2030-03-01T10:00:52Z level=LEVEL msg=ID",
    "[LEVEL]\t2030-03-01T10:00:00.123Z\t8f507cfc-0000-4697-b07a-ac58fc914c95\tID",
    "EVENTS\t1898589600000\t[LEVEL] ID\n\t1898589600000",
]
UNKNOWN = ["panic: ID", "=== ID ===", '{"level": "ERROR", "message": "ID', "[ID", "ID, ID"]
EITHER = ["  ID", "Traceback (ID):", "ValueError: ID", '{"order": "ID"}', "ERROR: ID", "", " "]
LEVELS = ["INFO", "WARNING", "ERROR"]


def marks(text):
    return re.findall(r"id\d+x", text)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(ENTRIES + UNKNOWN + EITHER), st.sampled_from(LEVELS))),
    st.sampled_from(["\n", "\r\n"]),
)
def test_every_line_of_a_mixed_log_is_in_one_record_or_is_not_understood(parts, newline):
    ids = (f"id{n}x" for n in range(10_000))
    parts = [(ENTRIES[0], "INFO"), *parts]
    texts = [re.sub("ID", lambda _: next(ids), form.replace("LEVEL", lvl)) for form, lvl in parts]
    records = list(read_log("\n".join(texts).replace("\n", newline).encode()))
    holders = {mark: record for record in records for mark in marks(record["text"])}

    found = Counter(mark for record in records for mark in marks(record["text"]))
    assert found == Counter(marks(" ".join(texts)))
    assert len({record["line"] for record in records}) == len(records)
    for (form, level), text in zip(parts, texts, strict=True):
        if form in ENTRIES:
            own = marks(text)
            assert marks(holders[own[0]]["text"])[: len(own)] == own
            assert holders[own[0]]["level"] == level
        elif form in UNKNOWN:
            assert holders[marks(text)[0]]["not_understood"]
    unknown = sum(lines_of(record) for record in records if "not_understood" in record)
    assert unknown >= sum(form in UNKNOWN for form, _ in parts)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from([*ENTRIES, "time,message\n1,ID"]), st.data())
def test_a_damaged_log_is_read_or_refused_and_never_crashes(form, data):
    log = f"{form}\n".replace("LEVEL", "ERROR") * 2
    start = data.draw(st.integers(0, len(log)))
    end = data.draw(st.integers(start, min(start + 9, len(log))))
    damaged = log[:start] + data.draw(st.text('{}[]",:\\\t\r\n 09é', max_size=4)) + log[end:]
    try:
        records = list(read_log(damaged.encode()))
    except Refused:
        return
    # The damage may have moved one into a CSV file's header, which is no record.
    assume(not (form.startswith("time,") and "ID" in damaged.splitlines()[0]))
    assert "".join(record["text"] for record in records).count("ID") == damaged.count("ID")
