import json
import re
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated

import typer

from surestep_cli import options, terminal
from surestep_cli.problem import BadInput, Problem

SCAFFOLD = Path(__file__).parent.parent / "scaffold"
IGNORED = ".venv/\n__pycache__/\ncdk.out/\nruns/\n"


def init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The project's folder. It is made if need be.")
    ],
    as_json: options.Json = False,
) -> None:
    """Write a new project: an agent workflow, a planned one, a CDK app and tests.

    If any of its files exists already, it writes nothing and exits 2.
    """
    terminal.reserve_stdout(as_json)
    files = {
        directory / path.relative_to(SCAFFOLD): path.read_bytes()
        for path in sorted(SCAFFOLD.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    files[directory / ".gitignore"] = IGNORED.encode()
    files[directory / "requirements.txt"] = f"surestep[cli] @ {_origin()}\npytest\n".encode()

    folders = {folder for path in files for folder in path.parents}
    taken = [path for path in files if path.exists() or path.is_symlink()]
    if taken := taken + [folder for folder in folders if folder.is_file()]:
        raise BadInput(f"Nothing was written, because this exists: {', '.join(map(str, taken))}.")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    terminal.say(f"Wrote {len(files)} files to {directory}. From there, run:")
    terminal.say("  surestep run refund examples/refund.json")
    terminal.say("  surestep run accounts examples/accounts.json")
    terminal.say("Then read README.md, src/refund.py and src/accounts.py.")
    if as_json:
        terminal.document({"files": list(map(str, files))})


def _origin() -> str:
    """Where this Surestep was installed from. A package of its name on an index is not ours."""
    if not (recorded := distribution("surestep").read_text("direct_url.json")):
        raise Problem(
            "pip did not record where Surestep came from. Install it again from its folder, its "
            "wheel file or its git URL."
        )
    origin = json.loads(recorded)
    url: str = re.sub(r"(?<=^https://)[^/@]*@", "", origin["url"])
    if vcs := origin.get("vcs_info"):
        # The pip that comes with Python 3.11 refuses a git URL that names no host.
        url = url.replace("file:///", "file://localhost/")
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url
