"""User's code inside packages, and as `module:name`."""

import sys
import textwrap

import pytest

from jaxreflect import UserError, load_config, plugins
from jaxreflect.methods.registry import find_method
from jaxreflect.tasks.verifiers import describe_verifier, user_functions

SCORE = "\ndef compute_score(solution_str): return VALUE"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Writes files into the working directory, and afterwards forgets what was imported from there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])

    def tree(files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(source))

    before = set(sys.modules)
    yield tree
    for name in [name for name in set(sys.modules) - before if name.startswith(("orchard", "common"))]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("spec", "files"),
    [
        ("orchard/r.py", {"orchard/__init__.py": "", "orchard/r.py": "from .h import VALUE"}),
        ("orchard/r.py", {"orchard/r.py": "from .h import VALUE"}),
        ("orchard/r.py", {"orchard/r.py": "from orchard.h import VALUE"}),
        ("orchard/r.py", {"orchard/r.py": "from common.h import VALUE", "common/h.py": "VALUE = 5"}),
        ("orchard/a/r.py", {"orchard/a/r.py": "from ..h import VALUE"}),
        ("orchard/__init__.py", {"orchard/__init__.py": "from . import h\nVALUE = h.VALUE"}),
        ("orchard/r.py", {"orchard/__init__.py": "raise ImportError('heavy')", "orchard/r.py": "VALUE = 5"}),
        ("code/r.py", {"code/__init__.py": "from .h import *", "code/h.py": "VALUE=5", "code/r.py": "from . import *"}),
        ("my-lab.v2/r.py", {"my-lab.v2/h.py": "VALUE = 5", "my-lab.v2/r.py": "from .h import VALUE"}),
        (
            "src/orchard/a/r.py",
            {
                "src/orchard/__init__.py": "",
                "src/orchard/h.py": "VALUE = 5",
                "src/orchard/a/__init__.py": "from ..h import VALUE",
                "src/orchard/a/r.py": "from . import VALUE\nimport orchard.h",
            },
        ),
    ],
)
def test_a_file_imports_from_its_package(spec, files, tree, load, replies):
    tree({"orchard/h.py": "VALUE = 5"} if spec.startswith("orchard") else {})
    tree(files | {spec: files[spec] + SCORE})
    assert user_functions(spec)[0]("x") == 5
    if not spec.startswith("orchard"):  # A worker must find its own way to these.
        assert load(spec)(replies("x"))[0].score == 5


def test_a_neighbour_comes_before_the_working_directory(tree, tmp_path, caplog):
    tree({"common.py": "VALUE = 1", "one/c.py": "", "two/common.py": "VALUE = 2", "three/common.py": "VALUE = 3"})
    tree({f"{folder}/r.py": "from common import VALUE" for folder in ("two", "three")})
    plugins.load_module("one/c.py")
    assert plugins.load_module(tmp_path / "two/r.py").VALUE == 2 and not caplog.text
    plugins.load_module("three/r.py"), plugins.load_module("three/r.py")
    assert caplog.text.count("two/common.py, not the file beside it") == 1


def test_a_package_that_failed_to_import_is_tried_again(tree):
    tree({"my-lab/__init__.py": "1 / 0", "my-lab/r.py": "from . import VALUE"})
    with pytest.raises(UserError, match=r"__init__.py, line 1: ZeroDivisionError"):
        plugins.load_module("my-lab/r.py")
    tree({"my-lab/__init__.py": "VALUE = 5"})
    assert plugins.load_module("my-lab/r.py").VALUE == 5


def test_every_folder_of_installed_packages_is_a_library():
    assert plugins.is_library("/opt/lib/python3.11/site-packages/jax/core.py")
    assert plugins.is_library(textwrap.__file__) and not plugins.is_library("/opt/my-packages/r.py")


def test_two_packages_of_one_name_stay_apart(tree, load, replies):
    for folder, value in ("one", 1), ("two", 20):
        lazy = "def compute_score(solution_str):\n    from .h import VALUE\n    return VALUE"
        tree(
            {
                f"{folder}/orchard/{name}.py": text
                for name, text in {"__init__": "", "h": f"VALUE={value}", "r": lazy}.items()
            }
        )
    assert load("one/orchard/r.py,two/orchard/r.py")(replies("x"))[0].score == 21


def test_a_module_is_named_as_python_names_it(tree, load, replies):
    scorer = "\nclass Scorer:\n    def score(self, completions): return [2]\nscorer = Scorer()"
    tree({"orchard/h.py": "VALUE = 5", "orchard/r.py": "from .h import VALUE" + SCORE + scorer})
    spec = "exact, orchard.r:compute_score,orchard.r:scorer.score"
    assert load(spec)(replies("42"))[0].rewards == {"exact": 1, "compute_score": 5, "score": 2}
    assert describe_verifier(spec) == spec.replace(" ", "")
    found = user_functions([spec, "judge", "orchard/r.py", len])
    assert [function.__name__ for function in found] == ["compute_score", "score", "compute_score", "len"]


@pytest.mark.parametrize("spec", ["orchard/r.py", "orchard.r:compute_score"])
def test_an_edit_to_an_imported_file_does_not_reach_a_later_worker(spec, tree, load, replies):
    tree({"orchard/__init__.py": "", "orchard/h.py": "VALUE = 5", "orchard/r.py": "from .h import VALUE" + SCORE})
    verifier = load(spec)
    tree({"orchard/h.py": "VALUE = -100", "orchard/r.py": "VALUE = -200" + SCORE})
    assert verifier(replies("x"))[0].score == 5


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("orchards.r:f", "no module 'orchards.r'"),
        ("orchard.absent:f", "no module 'orchard.absent'"),
        ("orchard.r:compute_scores", "Did you mean 'compute_score'"),
        ("orchard.needy:f", r"needy.py, line 1: ModuleNotFoundError: No module named 'not_installed'"),
        ("orchard/indirect.py:f", r"needy.py, line 1: ModuleNotFoundError"),
        ("orchard/garbled.py:f", r"garbled.py: SyntaxError"),
    ],
)
def test_a_mistake_names_its_place(spec, cause, tree):
    tree({"orchard/r.py": SCORE, "orchard/needy.py": "import not_installed"})
    tree({"orchard/indirect.py": "from . import needy", "orchard/garbled.py": "def"})
    with pytest.raises(UserError, match=cause):
        plugins.load_object(spec)


def test_a_config_and_a_method_may_lie_in_a_package(tree, load, replies):
    config = """
        from .h import reward
        def get_config(): return {"verifier": reward, "method": "orchard.method:Mine"}
    """
    method = "from jaxreflect.methods import GRPO\nfrom . import h\nclass Mine(GRPO): ..."
    tree({"orchard/h.py": "def reward(completions): return [7]", "orchard/c.py": config, "orchard/method.py": method})
    loaded = load_config("orchard/c.py")
    assert find_method(loaded.method.name).__name__ == find_method("orchard/method.py:Mine").__name__ == "Mine"
    assert load(loaded.verifier)(replies("x"))[0].score == 7
