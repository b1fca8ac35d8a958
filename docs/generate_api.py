"""Write the names, signatures and summaries of api.md from the code.

    python docs/generate_api.py

Only the part of the page between the two markers is replaced.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import gspen
from gspen.energies.base import BuiltInEnergy
from gspen.solvers.infer import Result
from gspen.storage.state import Saveable

PAGE = Path(__file__).with_name("api.md")
BEGIN = "<!-- From here on, `python docs/generate_api.py` writes this page from the code. -->"
END = "<!-- The generated part ends here. -->"

TOPICS = {
    "MultiLabelClassifier": "[Label sets](label-sets.md)",
    "MultiTargetClassifier": "[Several categorical targets](targets.md)",
    "SequenceTagger": "[Sequences](sequences.md)",
    "Document": "[Sequences](sequences.md#in-python)",
    "NodeClassifier": "[The nodes of graphs](nodes.md)",
    "GraphData": "[The nodes of graphs](nodes.md)",
    "load": "[Model files](model-files.md)",
    "read": "[File formats](formats.md)",
    "Recipe": "[Models and recipes](training.md#your-own-recipe)",
    "Stage": "[Models and recipes](training.md#your-own-recipe)",
    "CRF": "[The CRF layer](crf.md)",
    "GSPEN": "[Inference](inference.md#the-layer)",
    "infer": "[Inference](inference.md#infer)",
    "Count": "[Counts](counts.md)",
    "Graph": "[Inference](inference.md#graphs)",
    "Potts": "[Inference](inference.md#potts-weights)",
    "energies": "[Inference](inference.md#energies)",
    "InputError": "[Commands](#commands)",
}
"""Each name of `gspen.__all__` with the page that explains it, in the order of api.md."""

RESULTS = {"infer": Result}
"""The classes that users get from a function, and never import."""

# Torch and scikit-learn call these members, and gspen's own protocols the others.
_HOOKS = re.compile(r"extra_repr|set_\w+_request")
_PROTOCOLS = (Saveable, BuiltInEnergy)
_WIDTH = 100


def public_objects() -> Iterator[tuple[str, Callable[..., object], str]]:
    """Yield the name, the object and the topic of each public class and function."""
    for name in sorted(gspen.__all__, key=list(TOPICS).index):
        item = getattr(gspen, name)
        if isinstance(item, ModuleType):
            for inner in item.__all__:
                yield f"{name}.{inner}", getattr(item, inner), TOPICS[name]
        else:
            yield name, item, TOPICS[name]
        if name in RESULTS:
            yield RESULTS[name].__name__, RESULTS[name], TOPICS[name]


def public_members(item: object) -> dict[str, object]:
    """Return the methods and properties that gspen defines for a class's users, by name."""
    if not isinstance(item, type):
        return {}
    hidden = set(item.argument_names()) if issubclass(item, BuiltInEnergy) else set()
    for protocol in _PROTOCOLS:
        if issubclass(item, protocol):
            hidden.update(vars(protocol))
    members = {}
    for base in item.__mro__:
        if base.__module__.partition(".")[0] != "gspen":
            continue
        for name, member in vars(base).items():
            is_method_or_property = hasattr(member, "__get__")
            is_public = not (name.startswith("_") or name in hidden or _HOOKS.fullmatch(name))
            if is_method_or_property and is_public:
                members[name] = getattr(item, name)
    return members


def parameters(item: object) -> list[inspect.Parameter] | None:
    """Return what users pass to a class or function, or None if they do not call it."""
    is_error = isinstance(item, type) and issubclass(item, Exception)
    if is_error or item in RESULTS.values() or not callable(item):
        return None
    listed = inspect.signature(item).parameters.values()
    return [parameter for parameter in listed if parameter.name != "self"]


def signature(name: str, item: object) -> str:
    """Return a call with its defaults. Annotations are left out: each Python prints its own way."""
    listed = parameters(item)
    if listed is None:
        return name
    bare = [parameter.replace(annotation=parameter.empty) for parameter in listed]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def summary(item: object) -> str:
    """Return the first line of a docstring."""
    return (inspect.getdoc(item) or "").partition("\n")[0]


def section(name: str, item: object, topic: str) -> str:
    """Return the Markdown for one class or function."""
    blocks = [f"### `{name}`", f"{summary(item)}\nSee {topic}."]
    if parameters(item) is not None:
        call = signature(f"gspen.{name}", item)
        lines = textwrap.wrap(call, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
        blocks.append("\n".join(["```text", *lines, "```"]))
    members = public_members(item)
    methods_first = sorted(members, key=lambda key: not callable(members[key]))
    rows = [
        f"| `{signature(key, members[key])}` | {summary(members[key])} |" for key in methods_first
    ]
    if rows:
        blocks.append("\n".join(["| Member | Summary |", "|---|---|", *rows]))
    return "\n\n".join(blocks)


def updated(page: str) -> str:
    """Return the page's text, with its generated part written anew."""
    before = page[: page.index(BEGIN)]
    after = page[page.index(END) :]
    sections = [section(*entry) for entry in public_objects()]
    return before + "\n\n".join([BEGIN, *sections, after])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
