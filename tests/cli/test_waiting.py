"""What a newcomer is told while the install and the first synth take their time."""

import json
import runpy
import subprocess
import sys

import pytest

from support import ROOT, eventually
from surestep_cli import terminal
from surestep_cli.local.synth import Project

INSTALL = ROOT / "cli/install.py"
EMPTY_APP = """import os, pathlib
pathlib.Path(os.environ["CDK_OUTDIR"], "manifest.json").write_text('{"artifacts": {}}')
"""


@pytest.mark.ci
def test_a_failed_install_shows_pips_own_error(tmp_path):
    (tmp_path / "requirements.txt").write_text("--no-index\n./no-such-folder\n")

    done = subprocess.run([sys.executable, INSTALL], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stdout.count("Installed.")) == (1, 0)
    assert "no-such-folder" in done.stderr
    assert "The install failed" in done.stderr


def test_the_install_says_how_far_pip_has_got():
    install = runpy.run_path(str(INSTALL))
    downloading = "Collecting a\n  Downloading a.whl\nCollecting b\n"
    installing = f"{downloading}Installing collected packages: a, b, surestep\n"

    assert install["progress"](downloading, 0) == "downloading, 2 packages so far"
    assert install["progress"](installing, 1) == "installed 1 of 3 packages"


def test_a_synth_is_announced_only_when_there_is_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    (tmp_path / "app.py").write_text(EMPTY_APP)
    (tmp_path / "cdk.json").write_text(json.dumps({"app": "python app.py"}))

    Project(tmp_path).templates({})
    assert "Synthesizing" in capsys.readouterr().err

    Project(tmp_path).templates({})
    assert capsys.readouterr().err == ""


def test_a_file_or_variable_that_the_app_names_is_never_stale(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    reads = 'os.environ.get("SHOP_URL"), open("./settings.json")'
    (tmp_path / "app.py").write_text(EMPTY_APP + reads)
    (tmp_path / "cdk.json").write_text(json.dumps({"app": "python app.py"}))

    def synthesizes(file, text):
        (tmp_path / file).write_text(text)
        Project(tmp_path).templates({})
        return "Synthesizing" in capsys.readouterr().err

    assert synthesizes("settings.json", "1")
    assert synthesizes("settings.json", "2")
    assert not synthesizes("request.json", "{}")
    monkeypatch.setenv("SHOP_URL", "http://127.0.0.1:9")
    assert synthesizes("request.json", "{}")


def test_a_long_wait_keeps_saying_that_it_is_still_going(monkeypatch):
    notes = []
    monkeypatch.setattr(terminal, "note", notes.append)

    with terminal.ticking("synthesizing", seconds=0.01):
        eventually(lambda: len(notes) > 1)

    assert all(note.endswith(" s: still synthesizing") for note in notes)
