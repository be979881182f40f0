import re

from support import ROOT
from surestep.bedrock import DEFAULT_MODEL, DEFAULT_PROFILES
from surestep_reference_cdk.settings import ReferenceSettings

PAGE = (ROOT / "docs/reference.md").read_text()


def test_the_walk_through_has_every_example_and_no_other():
    pages = (ROOT / "examples/README.md").read_text()
    shown = set(re.findall(r"^\| `([\w-]+\.json)` \|", pages, re.MULTILINE))
    assert shown == {path.name for path in (ROOT / "examples").glob("*.json")}


def test_every_setting_is_in_the_table_with_its_default():
    for name, default in ReferenceSettings().model_dump().items():
        shown = f"{default:,} |" if type(default) is int else ""
        assert f"| `{name}` | {shown}" in PAGE


def test_the_default_model_is_given_for_each_of_its_regions():
    for prefix, regions in DEFAULT_PROFILES.items():
        assert f"| {', '.join(regions)} | `{prefix}.{DEFAULT_MODEL}` |" in PAGE
