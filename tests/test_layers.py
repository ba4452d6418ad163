"""Imports point one way, as docs/architecture.md says."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "jaxlin").rglob("*.py")
    if path != ROOT / "jaxlin" / "__init__.py"
}


def imported(name):
    for node in ast.walk(ast.parse(MODULES[name].read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                full = f"{node.module}.{alias.name}"
                yield from {full if full in MODULES else node.module} & MODULES.keys()


def test_no_module_imports_from_a_higher_layer_or_in_a_circle():
    table = (ROOT / "docs" / "architecture.md").read_text().split("\n\n")[2].splitlines()[2:]
    depth = {
        name: row
        for row, line in enumerate(table)
        for name in re.findall(r"`(\w+)/?`", line.split("|")[2])
    }
    graph = {name: set(imported(name)) for name in MODULES}
    assert not {name.split(".")[1] for name in graph} - depth.keys()
    assert not [
        (name, other)
        for name, others in graph.items()
        for other in others
        if depth[other.split(".")[1]] < depth[name.split(".")[1]]
    ]
    TopologicalSorter(graph).prepare()


def test_the_import_loads_no_optional_or_slow_library():
    program = "import sys, jaxlin; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert not {b"sklearn", b"matplotlib", b"pandas", b"optax", b"tqdm"} & {*loaded.stdout.split()}
