import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import hpregret

PACKAGE = Path(hpregret.__file__).parent


def test_imports_between_the_parts_form_no_cycle():
    parts = {path.stem for path in PACKAGE.iterdir()} - {"__init__"}
    needs = defaultdict(set)
    for file in PACKAGE.rglob("*.py"):
        part = Path(file.relative_to(PACKAGE).parts[0]).stem
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("hpregret"):
                needs[part] |= set(node.module.split(".")[1:2] or [name.name for name in node.names]) & parts - {part}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("sequences") < order.index("engines") < order.index("families") < order.index("cli")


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
