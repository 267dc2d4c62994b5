"""The notebooks use the Python interface, and no command but the install."""

import ast
import re

import pytest

from tests.test_experiments import NOTEBOOKS, code_cells

_COMMANDS = re.compile(r"^\s*(?:\w+\s*=\s*)?[!%]|\b(?:cli|subprocess|os\.system|os\.popen|get_ipython|runpy)\b", re.M)


def commands(cell):
    """`%matplotlib` only chooses where figures are shown."""
    return _COMMANDS.findall(cell.replace("%matplotlib inline\n", ""))


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_plain_python_after_its_install(notebook):
    set_up, *cells = code_cells(notebook)
    [install] = [line for line in set_up.splitlines() if "subprocess." in line]
    assert '"pip", "install"' in install and commands(set_up) == ["subprocess"] * 2
    assert not [cell for cell in cells if commands(cell) or ".py:" in cell]
    assert all(ast.parse(cell.replace("%matplotlib inline\n", "")).body for cell in cells)


@pytest.mark.parametrize(
    "cell",
    [
        "!jaxreflect eval",
        "out = !ls",
        "%%writefile a.py\nx = 1",
        "%%bash",
        "from jaxreflect.cli import main",
        "os.system(x)",
    ],
)
def test_a_command_in_a_cell_is_found(cell):
    assert commands(cell)
