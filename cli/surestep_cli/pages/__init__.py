"""Self-contained HTML pages. Every value is escaped, and a page may load and run nothing."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from surestep_cli import terminal


def write(path: Path, template: str | Path, **values: Any) -> None:
    """The template is a file of this folder, or the full path of one that extends base.html."""
    here = Path(__file__).parent
    file = here / template
    templates = Environment(
        loader=FileSystemLoader([file.parent, here]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(file.name).render(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    # JSON can hold half a surrogate pair, which UTF-8 cannot.
    path.write_text(page, encoding="utf-8", errors="replace")
    terminal.say(f"Page: {path}")
