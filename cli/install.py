"""For `make setup`: installs requirements.txt, and says how far pip has got.

It runs in the new venv before anything is installed, so it uses only the standard library.
"""

import re
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

LOG = Path(sys.prefix, "pip.log")
REPORT_SECONDS = 10
ERROR_LINES = 30


def install() -> int:
    """Gives pip's exit status. All that it says goes to the log."""
    options = ["--disable-pip-version-check", "--progress-bar", "off"]
    command = [sys.executable, "-u", "-m", "pip", "install", *options, "-r", "requirements.txt"]
    started, before = time.monotonic(), installed()
    with LOG.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as pip:
        while True:
            try:
                return pip.wait(REPORT_SECONDS)
            except subprocess.TimeoutExpired:
                so_far = progress(LOG.read_text(errors="replace"), len(installed() - before))
                print(f"  {time.monotonic() - started:.0f} s: {so_far}", flush=True)


def progress(said: str, done: int) -> str:
    """From what pip has said. It says nothing while it installs, so `done` counts that."""
    if listed := re.search(r"^Installing collected packages: (.*)", said, re.MULTILINE):
        return f"installed {done} of {len(listed[1].split(','))} packages"
    return f"downloading, {len(re.findall(r'^Collecting ', said, re.MULTILINE))} packages so far"


def installed() -> set[Path]:
    return set(Path(sysconfig.get_path("purelib")).glob("*.dist-info"))


if __name__ == "__main__":
    try:
        if install():
            error = "\n".join(LOG.read_text(errors="replace").splitlines()[-ERROR_LINES:])
            sys.exit(f"{error}\nThe install failed. All that pip said is in {LOG}.")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from here.")
    print("Installed.")
