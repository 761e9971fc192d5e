"""The manual's examples run, and its links lead somewhere."""

import doctest
import importlib
import inspect
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
from vega_datasets import data as vega

import hpregret as hp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, cli):
    """Python blocks share one namespace, and `sh` blocks run. A `toml` block is the page's sweep.toml."""
    shutil.copy(vega.seattle_weather.filepath, "seattle-weather.csv")
    shutil.copytree(ROOT / "models", "models")
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":
            Path("sweep.toml").write_text(code)
        elif language == "sh":
            for command in (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()):
                assert command[:1] != ["hpregret"] or cli(*command[1:]).out
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def test_docstring_examples():
    names = ["hpregret", *(module.name for module in pkgutil.walk_packages(hp.__path__, "hpregret."))]
    results = [doctest.testmod(importlib.import_module(name)) for name in names if not name.endswith("__main__")]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_every_public_name_gives_its_arguments_and_an_example():
    for module in (hp, hp.bounds, hp.losses, hp.plot):
        for public in (x for name in module.__all__ if not inspect.ismodule(x := getattr(module, name))):
            text = inspect.getdoc(public)
            assert ">>> " in text, public
            if public not in (hp.Run, hp.Backtest, hp.Certificate, hp.GibbsFit, hp.EngineWarning):
                assert re.findall(r"^    (\w+):", text.partition(">>> ")[0], re.M) == list(
                    inspect.signature(public).parameters
                )


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text()
    names = [*hp.__all__, *hp.bounds.__all__, *hp.losses.__all__, *hp.plot.__all__]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []
    assert all(getattr(hp, name) for name in hp.__all__)
