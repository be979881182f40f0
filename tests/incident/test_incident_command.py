"""`surestep run incident`, with logs that are files on the laptop."""

import json

import pytest

from support import surestep


@pytest.mark.ci
def test_local_logs_are_uploaded_and_an_id_given_again_repeats_nothing(stack, bucket, tmp_path):
    (tmp_path / "asked").mkdir()
    (tmp_path / "asked/beside.log").write_text("ERROR:db:disk full\n")
    (tmp_path / "here.log").write_text("INFO:web:up\nINFO:web:still up\n")
    sources = [{"name": "db", "uri": "beside.log"}, {"name": "web", "uri": "here.log"}]
    (tmp_path / "asked/it.json").write_text(json.dumps({"question": "Why?", "sources": sources}))
    name = list(stack.templates)[-1]
    command = ("run", "incident", "asked/it.json", "--id", "local-logs", "--stack", name, "--json")
    report = tmp_path / "runs" / name / "local-logs.md"

    first = surestep(*command, cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    steps = json.loads(first.stdout)["steps"]
    assert [step["evidence"]["levels"] for step in steps[:2]] == [{"ERROR": 1}, {"INFO": 2}]
    published = bucket.s3.get_object(Bucket=bucket.name, Key="reports/local-logs.md")["Body"].read()
    assert report.read_bytes() == published

    report.unlink()
    again = surestep(*command, cwd=tmp_path)
    assert (again.returncode, again.stdout) == (0, first.stdout)
    assert report.read_bytes() == published

    (tmp_path / "here.log").write_text("ERROR:web:down\n")
    assert surestep(*command, cwd=tmp_path).returncode == 2
