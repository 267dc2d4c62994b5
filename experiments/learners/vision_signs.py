"""For each paper on images: the sign that its mechanism works, and the control."""

from signs import ACCURACY, SHUFFLED, Control, Keys, Sign

_NO_CHECK = Control("No reward for that", keys={"method.completeness_weight": 0})
_FROZEN = Control("No training", "frozen")
_IN_COLOUR: Keys = {"env.options": {"found": 1, "side": 16, "grey": False}}
_CLUES: Keys = {"method.vote_steps": 0}
_CAUGHT, _CORRECTS = "first_accuracy", "revision/improved eval/alone/second_accuracy"

_SIGNS = [
    Sign("reinforce_pp", ACCURACY, Control("Shuffled rewards", "mixed", can_harm=True)),
    Sign("sc_captioner", _CORRECTS, SHUFFLED),
    Sign("sc_captioner", _CORRECTS, SHUFFLED, {"method.kl_weight": 1.0}, variant="with a strong KL"),
    Sign("grpo_csv", "complete", _NO_CHECK),
    Sign("grpo_csv", "complete", _NO_CHECK, _IN_COLOUR, variant="with a preview in colour"),
    Sign("vision_zero", _CAUGHT, _FROZEN, {"method.clue_steps": 0}, variant="with voters trained"),
    Sign("vision_zero", _CAUGHT, _FROZEN, _CLUES, "only_civilian", "with civilians trained"),
    Sign("vision_zero", f"-{_CAUGHT} {ACCURACY}", _FROZEN, _CLUES, "only_spy", "with the spy trained"),
]
SIGNS = [sign._replace(keys={"engine.squeeze": False, **sign.keys}) for sign in _SIGNS]
