"""Every public name has a docstring that describes its parameters, and examples that run."""

import doctest
import inspect
import re

import pytest
import torch

from docs.generate_api import parameters, public_members, public_objects

OBJECTS = {name: item for name, item, _ in public_objects()}
MEMBERS = {
    f"{name}.{key}": member
    for name, item in OBJECTS.items()
    for key, member in public_members(item).items()
}
# `inspect.getdoc` would pass a base class's docstring off as this one's.
DOCSTRINGS = {
    name: inspect.cleandoc(item.__doc__ or "") for name, item in (OBJECTS | MEMBERS).items()
}


def section(name, title):
    """The indented lines under a title such as "Args"."""
    match = re.search(rf"^{title}:\n((?:(?: {{4}}.*)?\n)*)", DOCSTRINGS[name] + "\n", re.MULTILINE)
    return match[1] if match else ""


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_a_docstring_opens_with_a_sentence_of_one_line(name):
    assert re.fullmatch(r".+\.", DOCSTRINGS[name].partition("\n\n")[0])


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_a_docstring_describes_exactly_the_parameters_in_order(name):
    described = re.findall(r"^ {4}(\w+): \S", section(name, "Args"), re.MULTILINE)
    taken = parameters((OBJECTS | MEMBERS)[name]) or []
    assert described == [parameter.name for parameter in taken]


@pytest.mark.parametrize("name", OBJECTS)
def test_a_class_or_function_has_an_example_that_shows_a_result(name):
    examples = doctest.DocTestParser().get_examples(section(name, "Examples"))
    assert any(example.want for example in examples)


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    examples = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], {}, name, None, None)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert outcome.attempted
    assert not outcome.failed, "".join(report)
