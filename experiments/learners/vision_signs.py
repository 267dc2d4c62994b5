"""For each paper on images: the sign that its mechanism works, and the control."""

import random

from signs import ACCURACY, SHUFFLED, Control, Keys, Sign

from jaxreflect.configs._vision_papers import KEYS
from jaxreflect.tasks.environments import spy
from jaxreflect.tasks.problem import Level, Problem
from jaxreflect.tasks.vision.wording import COLOURS


def _lessons() -> list[dict[str, str]]:
    """Votes for a player whose clue is false, and some of the clues. One clue in five is a random colour."""
    rng, game, rows = random.Random(0), spy.Spy(**KEYS["vision_zero"]["env.options"]), []
    for seed in range(10**8, 10**8 + 1024):
        step = game.reset(seed, Problem("level", "Level", target=Level(seed)))
        true, changed = (scene[0].colour for scene in game.scenes)
        for seat in range(spy.PLAYERS):
            clue = rng.choice(COLOURS) if rng.random() < 0.2 else changed if seat == game.spy else true
            rows += [{"prompt": step.observation, "answer": clue}] * (rng.random() < 0.1)
            step = game.step(clue)
        odd = [str(number) for number, clue in enumerate(game.clues, 1) if clue != true]
        rows.append({"prompt": step.observation, "answer": rng.choice(odd or [spy.UNSURE])})
    return rows


_NO_CHECK = Control("No reward for that", keys={"method.completeness_weight": 0})
_FROZEN = Control("No training", "frozen")
_IN_COLOUR: Keys = {"env.options": {"found": 1, "side": 16, "grey": False}}
_CLUES: Keys = {"method.vote_steps": 0}
_CAUGHT = "first_accuracy"
_TAUGHT: Keys = {
    **{"env.name": None, "env.rules": None, "env.options": {}, "rollout.history": None},
    **{"rollout.max_turns": 8, "rollout.turn_tokens": 64, "rollout.prompts": 32},
    **{"data.train": _lessons(), "steps": 300, "optimizer.learning_rate": 1e-3, "optimizer.warmup_steps": 10},
}

_SIGNS = [
    Sign("reinforce_pp", ACCURACY, Control("Shuffled rewards", "mixed", can_harm=True)),
    Sign("sc_captioner", "revision/improved eval/alone/second_accuracy", SHUFFLED),
    Sign("grpo_csv", "complete", _NO_CHECK),
    Sign("grpo_csv", "complete", _NO_CHECK, _IN_COLOUR, variant="with a telling preview"),
    Sign("vision_zero", _CAUGHT, _FROZEN, {"method.clue_steps": 0}, variant="its votes"),
    Sign("vision_zero", _CAUGHT, _FROZEN, {"method.clue_steps": 0}, None, "its votes after sft", _TAUGHT),
    Sign("vision_zero", _CAUGHT, _FROZEN, _CLUES, "only_civilian", "its civilians after sft", _TAUGHT),
    Sign("vision_zero", f"-{_CAUGHT}", _FROZEN, _CLUES, "only_spy", "its spy after sft", _TAUGHT),
]
SIGNS = [sign._replace(keys={"engine.squeeze": False, **sign.keys}) for sign in _SIGNS]
