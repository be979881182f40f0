"""Finds the code that the manual shows, so that tests can run it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def example(page, holding, language="python"):
    """The one block of the page that holds this text."""
    (found,) = (block for block in blocks(page, language) if holding in block)
    return found
