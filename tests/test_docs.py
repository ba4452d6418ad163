import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import jaxlin as jl

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)), {})


def test_the_examples_in_docstrings_are_right():
    modules = [
        importlib.import_module(found.name)
        for found in pkgutil.walk_packages(jl.__path__, "jaxlin.")
    ]
    results = [doctest.testmod(module, extraglobs={"jl": jl, "np": np}) for module in modules]
    assert sum(result.attempted for result in results) and not any(
        result.failed for result in results
    )
