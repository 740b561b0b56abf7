"""The command that makes the manual's tables, and the manual's links."""

import re
from pathlib import Path

import pytest

from benchmarks.tables import markdown
from benchmarks.tables.__main__ import TABLES
from benchmarks.tables.workspace import Workspace
from nlo_core import NloError

ROOT = Path(__file__).parents[2]


def test_every_table_has_its_place_in_the_manual_and_no_place_is_empty():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert sorted(re.findall(r"<!--table:(\w+)-->\n\|", manual)) == sorted(TABLES)


def test_a_table_replaces_only_its_own_place_and_a_sentence_stays_one_cell(tmp_path):
    (page := tmp_path / "page.md").write_text("<!--table:a-->\nold\n<!--end-->\n<!--table:b-->\nkept\n<!--end-->")
    markdown.write("a", markdown.table(["text", "n"], [[r"x | <b> \1", 1234.56]]), tmp_path)
    rows = "| text | n |\n|---|--:|\n" + r"| x \| \<b> \1 | 1,234.6 |"
    assert page.read_text() == f"<!--table:a-->\n{rows}\n<!--end-->\n<!--table:b-->\nkept\n<!--end-->"


def test_a_command_runs_again_only_if_it_failed_or_its_arguments_changed(tmp_path):
    work = Workspace(tmp_path, tmp_path)
    (file := tmp_path / "in.json").write_text("broken")
    with pytest.raises(NloError, match="resume"):
        work.python("read", "json.tool", file)
    file.write_text("1")
    assert work.python("read", "json.tool", file).json() == 1
    file.write_text("2")
    assert work.python("read", "json.tool", file).json() == 1
    assert work.python("read", "json.tool", "--compact", file).json() == 2


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page.name
