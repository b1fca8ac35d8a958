"""Print pip constraints that hold each dependency at its lower bound in pyproject.toml.

The arguments name extras, whose bounds replace those of the package itself.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
requirements = project["dependencies"]
for extra in sys.argv[1:]:
    requirements += project["optional-dependencies"][extra]

bounds = {}
for requirement in requirements:
    match = re.match(r"([\w.-]+)>=([\w.]+)", requirement)
    if not match:
        sys.exit(f"pyproject.toml: {requirement!r} has no lower bound; write it as NAME>=VERSION")
    name, version = match.groups()
    bounds[name] = version

for name, version in bounds.items():
    print(f"{name}=={version}")
