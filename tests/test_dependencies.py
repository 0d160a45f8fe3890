"""Whatever the package imports is declared, with a lower bound."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = [*project["dependencies"], *project["optional-dependencies"]["dask"]]
    bounded = [re.match(r"([\w-]+)(\[\w+\])?>=", each) for each in required]
    assert all(bounded)
    imported = set()
    for file in (ROOT / "ppts").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported} - {"ppts", *sys.stdlib_module_names}
    assert packages - {match[1].replace("-", "_") for match in bounded} == set()
