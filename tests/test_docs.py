import dataclasses
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import gspen
from docs import generate_api
from gspen.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ALL_TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
SHELL = "\n".join(re.findall(r"```sh\n(.*?)```", ALL_TEXT, re.DOTALL))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_page_s_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {})


def test_the_api_page_is_up_to_date():
    text = generate_api.PAGE.read_text(encoding="utf-8")
    assert text == generate_api.updated(text), "run: python docs/generate_api.py"


@pytest.mark.parametrize("name", gspen.__all__)
def test_the_api_page_lists_every_public_name_and_member(name):
    """This finds the members in another way than the page's generator does."""
    item = getattr(gspen, name)
    text = generate_api.PAGE.read_text(encoding="utf-8")
    sections = re.findall(rf"^### `{name}\b.*?(?=^##)", text, re.DOTALL | re.MULTILINE)
    listed = set(re.findall(r"^(?:### |\| )`(?:\w+\.)?(\w+)", "".join(sections), re.MULTILINE))
    bases = [base for base in getattr(item, "__mro__", ()) if base.__module__.startswith("gspen")]
    members = {member for base in bases for member in vars(base)}
    members |= set(getattr(item, "__all__", ()))
    inherited = re.compile(r"_|set_\w+_request$|extra_repr$")
    assert sections
    if not dataclasses.is_dataclass(item):
        assert {member for member in members if not inherited.match(member)} <= listed


@pytest.mark.parametrize("command", re.findall(r"^gspen (.*?)(?: +#.*)?$", SHELL, re.MULTILINE))
def test_the_commands_in_the_docs_parse(command):
    name, *words = shlex.split(command)
    assert get_command(app).commands[name].make_context(name, words).params
