"""Both pages as headless Chromium renders them. Screenshots are left in pytest's tmp_path."""

import json
import os
import shutil
import subprocess

import pytest

from backends.shops import run
from effects.market import Market
from show.markup import MARKUP, Page
from support import surestep

pytestmark = pytest.mark.ci

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1200,2700",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


def rendered(file):
    """The document as it stands once the browser has run whatever would run."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser, "These tests need chromium on PATH."
    own = [f"--user-data-dir={file}.profile", f"--screenshot={file}.png"]
    command = [browser, *FLAGS, *own, "--dump-dom", file.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def page_of(receipt, folder):
    (folder / "receipt.json").write_text(receipt.model_dump_json())
    assert surestep("show", "receipt.json", "--html", "run.html", cwd=folder).returncode == 0
    document = rendered(folder / "run.html")
    assert f"<title>{receipt.run_id}: verified" in document
    return Page(document)


def test_the_browser_would_run_the_markup_if_it_were_not_escaped(tmp_path):
    (tmp_path / "raw.html").write_text(f"<title>idle</title>{MARKUP}")
    document = rendered(tmp_path / "raw.html")
    assert "<title>ran</title>" in document
    assert not Page(document).is_inert


def test_markup_in_a_passengers_name_is_shown_and_not_run(retried, tmp_path):
    page = page_of(retried, tmp_path)
    assert page.is_inert
    assert MARKUP in page.text


def test_markup_in_a_calls_other_record_is_shown_and_not_run(tmp_path):
    receipt = run(Market().cancel.step(order_id="A1"))
    receipt.steps[0].change.also[0].arguments["card_id"] = MARKUP
    page = page_of(receipt, tmp_path)
    assert page.is_inert
    assert f'also gift_card {{"card_id": "{MARKUP}"}} balance 44 153.27 153.27' in page.text


def test_markup_in_a_log_line_is_shown_and_not_run(stack, tmp_path):
    line = {"time": "2030-03-01T10:00:00Z", "level": "ERROR", "service": MARKUP, "message": MARKUP}
    key = "sources/markup.log"
    stack.client("s3").put_object(
        Bucket=stack.outputs["PayloadBucketName"], Key=key, Body=f"{json.dumps(line)}\n" * 5
    )
    request = {"question": "What failed?", "sources": [{"name": "payments", "uri": key}]}
    page = page_of(stack.run("incident", request).receipt, tmp_path)
    assert page.is_inert
    assert MARKUP in page.text


def test_the_comparison_command_charts_every_row_of_its_json(tmp_path):
    done = surestep("compare", "--json", "--html", "compare.html", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    assert {row["group"] for row in rows} == {"trips", "fail_open", "hard", "logs", "apis", "loops"}
    (direct, handle) = (row for row in rows if row["scenario"] == "slow_api")
    assert direct["correct"]
    assert handle["correct"]
    assert handle["model_calls"] <= direct["model_calls"]

    crashed = {row["driver"]: row["grade"] for row in rows if row["scenario"] == "crash"}
    assert crashed == {"plain Python": "wrong", "run_here": "wrong", "state machine": "right"}

    document = rendered(tmp_path / "compare.html")
    page = Page(document)
    assert page.is_inert
    assert document.count('class="badge') == len(rows)
    rows = [row for row in rows if row["group"] != "hard"]
    assert document.count('class="bar"') == 2 * len(rows)
    assert all(f"{row['tokens']:,}" in page.text for row in rows if row["group"] != "apis")
    for words in ("The model is scripted", "From the script", "verifier: neither word"):
        assert words in page.text
