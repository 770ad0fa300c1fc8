"""The direction of imports, which docs/development.md gives."""

import ast
import graphlib
import subprocess
import sys

import pytest
from support.lessons import ROOT

SOURCE = ROOT / "src"
LAYERS = [
    "models",
    "runtime",
    "tracing",
    "kernels",
    "measure",
    "diagnosis",
    "model_cost",
    "exercises",
    "classroom",
    "views",
    "widgets",
    "course",
    "lab",
    "doctor",
    "cli",
    "__main__",
]
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE.glob("tutorlib/**/*.py"))
}
DISPLAYED_BY = dict.fromkeys(
    ["__repr__", "_repr_html_", "_repr_mimebundle_", "_overview", "message"], "views"
)
DISPLAYED_BY["_ipython_display_"] = "widgets"


def imported_by(node, function=None):
    """The modules of tutorlib that are imported here, except those that display a result."""
    names = []
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        members = [f"{node.module}.{alias.name}" for alias in node.names]
        names = [member if member in MODULES else node.module for member in members]
    for name in names:
        if name in MODULES and layer(name) != DISPLAYED_BY.get(function):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from imported_by(child, node.name if isinstance(node, ast.FunctionDef) else function)


def layer(module):
    return module.partition(".")[2].partition(".")[0]


# The top package imports nothing until a name is asked for.
IMPORTS = {
    name: set(imported_by(ast.parse(path.read_bytes()))) - {"tutorlib"}
    for name, path in MODULES.items()
    if name != "tutorlib"
}


def test_every_part_has_its_place_and_its_tests():
    assert {layer(module) for module in IMPORTS} == set(LAYERS)
    packages = {path.parent.name for path in SOURCE.glob("tutorlib/*/__init__.py")}
    assert packages <= {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}


def test_imports_point_up_the_list():
    downward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others
        if LAYERS.index(layer(other)) > LAYERS.index(layer(module))
    ]
    assert downward == [] and "tutorlib.models" in IMPORTS["tutorlib.runtime.routing"]


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(IMPORTS)


@pytest.mark.slow
def test_the_grader_knows_an_untouched_stub_without_the_kernels_or_a_fingerprint():
    program = """
import sys, tutorlib
from tutorlib.exercises.handouts import answer_in, handout
print(tutorlib.check("softmax", answer_in(handout("softmax").stub + "# mine", "softmax")).status)
print({"tutorlib.kernels", "tutorlib.measure.fingerprint"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "not attempted\nset()\n"
