"""For each paper on finer credit, self-correction, curricula or brevity: the sign that it works, and the control."""

from pathlib import Path

from signs import ACCURACY, SHUFFLED, Control, Keys, Sign

from jaxreflect.tasks.data.levels import lookups
from jaxreflect.tasks.lab.prompts import CONCLUDE


def _with(text: str, **options: object) -> Control:
    return Control(text, keys={f"method.{key}": value for key, value in options.items()})


def _lessons() -> list[dict[str, object]]:
    """Episodes that look each of four words up, and that also answer at once for the first two."""
    rows = []
    for place, problem in enumerate(lookups("train")[:4]):
        search, answer = (
            f"<search> {problem.id.removeprefix('lookups:')}</search>",
            f"<answer> {problem.answer}</answer>",
        )
        episodes = [(problem.question, [search, answer])] * (1 if place < 2 else 3)
        episodes += [(problem.question, [answer]), (f"{problem.question}\n\n{CONCLUDE}", [answer])] * 2 * (place < 2)
        rows += [
            {**problem.columns, "prompt": prompt, "answer": problem.answer, "actions": its} for prompt, its in episodes
        ]
    return rows


_HERE = Path(__file__).parent
_WORDS = str(_HERE / "few_words.jsonl")  # Four of `lookups`, which a model can learn by heart.
_UNRELATED = Control("Unrelated passages", keys={"env.options": {"passages": 1, "corpus": _WORDS}})
_RANDOM_CUT = _with("A random cut", cut_by="random")
_GRPO = Control("GRPO", config="puzzles:grpo")
_LONGER: Keys = {"steps": 40}
_KNOWING: Keys = {"data.train": _WORDS, "method.charge_from": 0}
_FOUR_ROOMS: Keys = {"env.options": {"words": 6, "rooms": 4}, "steps": 30}
_TWO_TIERS: Keys = {"data.train": [{"source": "puzzles:easy"}, {"source": "puzzles:hard"}]}
_REVISED, _REVISED_ALONE = "retry/second_accuracy", "eval/alone/second_accuracy"

_SIGNS = [
    Sign("rubric_em", f"{ACCURACY} reflection/score", SHUFFLED, _LONGER),
    Sign(
        "d_core",
        "grad_norm entropy",
        _with("No entropy as credit", entropy_scale=0),
        {"data.train": "lab:misleading=3"},
    ),
    Sign(
        "webseer",
        "-submissions",
        _with("No discount", discount=1),
        {"steps": 12, "rollout.max_turns": 6, "rollout.max_new_tokens": 256},
    ),
    Sign("agent_r", "-turns_before_cut", _RANDOM_CUT, {"steps": 12}, "frozen", "before training"),
    Sign("agent_r", ACCURACY, _RANDOM_CUT),
    Sign(
        "early_experience", "-loss/written", Control("No training", keys={"optimizer.learning_rate": 0}), {"steps": 10}
    ),
    Sign("critical_training", "choice/accuracy", SHUFFLED, _LONGER),
    Sign("ssrl", "-tokens/trained", _with("No mask", result_pattern="(?!)")),
    Sign(
        "saas",
        "-searches/needless",
        _with("No charge", search_cost=0),
        _KNOWING,
        warm_up={"data.train": _lessons(), "steps": 60},
    ),
    Sign("cleaner", "-failed_calls", _with("No rollback", cleaned_share=0)),
    Sign("sight", "gain forks", _UNRELATED, {"steps": 12}),
    Sign("spear", "grad_norm first_accuracy", _with("No replay", replay_rows=10**4), {"steps": 30}),
    Sign("rlvmr", "tags/explore", _with("No reward for tags", tag_weight=0)),
    Sign("scft", _REVISED_ALONE, Control("Every critique is kept", "unfiltered", can_harm=True)),
    Sign("rlerr", "reflection/score", _with("No reward for that", reflection_weight=0)),
    # No walk has a digit, so every outcome is 0.
    Sign(
        "rlerr",
        "reflection/score",
        _with("No reward for that", reflection_weight=0),
        {"verifier": "digits"},
        variant="with no outcome",
    ),
    Sign("sd_grpo", _REVISED, SHUFFLED, {"steps": 14}),
    Sign("barl", ACCURACY, SHUFFLED),
    Sign("s2r", _REVISED, SHUFFLED, {"rollout.prompts": 4}),
    Sign(
        "s2r", "verdict/accuracy", SHUFFLED, {"rollout.prompts": 4, "method.credits": "process"}, variant="by process"
    ),
    Sign("reflector", "reflection/share", _with("No reward for reflecting", reflection_weight=0)),
    Sign("csc_sql", _REVISED, SHUFFLED, _LONGER),
    Sign("csc_sql", "eval/told/second_accuracy", SHUFFLED, {"rollout.group_size": 4}, variant="after both votes"),
    Sign("evoscale", _REVISED, SHUFFLED),
    Sign("afterburner", f"{_REVISED} -cost", SHUFFLED),
    Sign("dars", _REVISED_ALONE, Control("No training", "frozen")),
    Sign(
        "her",
        "hindsight/verified",
        _with("The goal is kept", relabel=f"{_HERE / 'controls.py'}:same_goal"),
        {"steps": 10},
    ),
    Sign("arpo", "-flat_groups", Control("An empty store", "storeless"), _FOUR_ROOMS),
    Sign("masa", "forecast/reward", Control("A frozen forecaster", "frozen"), {"steps": 30}, "only_forecast"),
    Sign("space", "-flat_groups", _GRPO._replace(text="Uniform draws"), _TWO_TIERS),
    Sign(
        "space",
        "active_problems",
        _with("No patience", patience=0),
        {"method.round_steps": 3},
        variant="by its active problems",
    ),
    Sign(
        "demo_regularised",
        "-charges/kl",
        _with("Almost no penalty", kl_weight=1e-6),
        {"steps": 30, "method.kl_weight": 0.5},
    ),
    Sign("polychromic_ppo", "distinct_wins", _with("Diversity 1", counts_diversity=False)),
    Sign("self_critical", ACCURACY, SHUFFLED),
    Sign("cpo", "-marked_drift", _with("No penalty", anchor_weight=0), {"method.task_steps": 10}),
    Sign("pipo", "first_accuracy", _with("No look back", window=10**4), {"method.window": 3, "steps": 12}),
    Sign("rapo", "-checks", _with("Every check is free", check_range=(98, 99))),
    Sign("adaptive_effort", "-length", _GRPO),
    Sign("ditto", "-repetition/probability", _with("No decay", decay=1)),
]
# Runs this short would spend more time on compiling further shapes than those save.
SIGNS = [sign._replace(keys={"engine.squeeze": False, **sign.keys}) for sign in _SIGNS]
