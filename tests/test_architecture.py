import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import hpregret

PACKAGE = Path(hpregret.__file__).parent


def test_each_part_imports_only_those_above_it_in_the_manual():
    parts = {path.stem for path in PACKAGE.iterdir()} - {"__init__"}
    needs = defaultdict(set)
    for file in PACKAGE.rglob("*.py"):
        part = Path(file.relative_to(PACKAGE).parts[0]).stem
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("hpregret"):
                needs[part] |= set(node.module.split(".")[1:2] or [name.name for name in node.names]) & parts - {part}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    page = (PACKAGE.parent / "docs" / "architecture.md").read_text()
    listed = re.findall(
        r"`(\w+)(?:\.py)?`",
        "".join(re.findall(r"^\| (`.*?`) \|", page.split("\n## Packages")[1].split("\n## ")[0], re.M)),
    )
    assert {part for part in order if (PACKAGE / part).is_dir()} <= set(listed)
    for number, part in enumerate(listed):
        assert not needs[part] & set(listed[number + 1 :]), part


def test_computing_needs_no_arviz_or_matplotlib_and_changes_no_setting():
    code = """
import sys, jax
before = dict(jax.config.values)
import hpregret as hp
hp.certify(hp.predict(hp.Markov(2), [0, 1, 1])), hp.simulate(hp.Markov(2), 5, 5)
assert not {"arviz", "matplotlib"} & sys.modules.keys()
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)
