"""The script that generates the reference says what the code and the results say."""

import dataclasses
import sys
import types

import pytest

from jaxreflect.methods import GRPO, option
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout import hints
from jaxreflect.run.commands.catalogue import families
from scripts.reference import api, evidence, markdown, methods, overview
from scripts.reference.needs import needs
from scripts.reference.sources import KNOWN_FROM

PROMPT = "Play against <yourself> | and win.\n" * 4


def test_a_new_family_gets_a_page_and_rows_in_the_table(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Duel(GRPO):
        """Fights a <duel> | twice."""

        __module__ = "jaxreflect.methods.games.duel"
        paper = "arXiv 1234.56789"

        duel_prompt: str = option(PROMPT, "Opens the duel.")
        clip_high: float = 0.5

        def check(self, actor, problem):
            super().check(actor, problem)
            hints.answer_of(problem, "duel")

    for name, text in {"games": "Games\n\n`g` is a game.", "games.duel": "The formula of the duel."}.items():
        monkeypatch.setitem(sys.modules, f"jaxreflect.methods.{name}", types.ModuleType(name, text))
    monkeypatch.setitem(METHODS, "duel", Duel)

    page = methods.page(families()[-1])
    assert page.startswith("# Games\n\n`g` is a game.\n") and "## `duel`" in page and "The formula of the duel." in page
    assert f"```text\n{PROMPT}\n```" in page and "| `method.clip_high` | `0.5` |" in page
    assert "[`grpo`](baselines.md#grpo)" in page and "method.clip_low" not in page
    assert overview.page().partition("\n\n## Papers that are left out")[0].splitlines()[-1] == (
        r"| [`duel`](../reference/methods/games.md#duel) | Fights a \<duel> \| twice. | Labels, final answers | "
        "[1234.56789](https://arxiv.org/abs/1234.56789) |  | Not compared; formulas checked, and it trains |"
    )


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("grpo", {}, ["labels"]),
        ("grpo", {"reward": "majority"}, ["only prompts"]),
        ("grpo", {"reward": "cross_vote"}, ["a `paraphrase` column"]),
        ("grpo", {"expert_below": 1}, ["labels", "reference solutions"]),
        ("sft", {}, ["reference solutions"]),
        ("opsd", {}, ["reference solutions", "a teacher (itself)"]),
        ("sdpo", {}, ["labels", "feedback", "a teacher (itself)"]),
        ("sdpo", {"teacher_sees": ("right_sibling",)}, ["labels", "a teacher (itself)"]),
        ("failed_opd", {}, ["labels", "a teacher (another model)"]),
        ("erl", {}, ["labels", "feedback"]),
        ("igpo", {}, ["an environment", "final answers"]),
    ],
)
def test_what_a_method_needs_follows_from_its_options_and_checks(name, options, expected):
    assert needs(METHODS[name](**options)) == expected


def test_the_evidence_takes_a_methods_first_arm_and_needs_a_baseline_for_a_verdict():
    found = evidence.findings()
    # The same sweep has six ablations of TRACE.
    assert [finding[1:4] for finding in found if finding.method == "trace" and finding.seeds == 5] == [
        ("`puzzles`", 5, "tied")
    ]
    assert {finding.task: finding.verdict for finding in found if finding.method == "sdpo"} == {
        "`lab`": "tied",
        "`lab:hard`": "better",
        "`puzzles`": "worse",
        "`puzzles:hard`": "worse",
        "SmolLM2-135M": "worse",
    }
    assert [finding.verdict for finding in found if finding.method == "spiral"] == [None]


def test_every_paper_says_what_it_is_known_from():
    assert KNOWN_FROM.keys() == METHODS.keys() - {"sft", "grpo_feedback", "self_distillation"}


def test_signatures_have_their_types_and_defaults_and_no_internal_argument():
    page = api.page()
    assert "def load_verifier(spec: Spec, config: GradingConfig = GradingConfig())" in page and "`ask`" not in page
    assert "    scale: Literal['group', 'batch', 'none'] = 'group',\n" in page
    assert "    weights: Mapping[str, PerToken] = {},\n" in page and "| `Tokens` | `tuple[int, ...]` |" in page


def test_a_docstrings_sections_become_lists():
    text = """Sums `a * b`.

    Args:
      first: a long
        meaning, with <tags>.
      secret: internal.

    Raises:
      UserError: if it must.
    """
    expected = "Sums `a * b`.\n\n- `first`: a long meaning, with \\<tags>.\n\nRaises:\n\n- `UserError`: if it must."
    assert markdown.docstring(text, hidden={"secret"}) == expected
