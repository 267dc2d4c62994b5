"""SmolLM2-135M learns to turn a request into a tool call: "Ring Omar for me." gives `phone(Omar)`.

    jaxreflect train --config quickstart --workdir runs/quickstart

The README gives the time and the accuracy to expect. No first answer is ever right, so GRPO alone has
nothing to reinforce. TRACE's teacher gets it started, and is then annealed away.

These TRACE options suit a tiny model and short answers. They are not the paper's, which are the method's
defaults: there the teacher sees only labels, on at most a quarter of a right response.
"""

from ml_collections import ConfigDict

from jaxreflect.run.config import default_config

_SKILLS = (
    "To ring, call, dial or talk to someone, reply only with phone(NAME).",
    "For a forecast, or whether it is raining, hot or sunny, reply only with weather(CITY).",
    "To order, purchase or add something to the basket, reply only with buy(THING).",
)
# A method gets each of these options that it has. Answers here have no reasoning, and the verifier takes no other text.
_STAGES = {
    "reflection_tokens": 16,
    "hint_tokens": 16,
    "turns": 2,
    "rounds": 1,
    "refine_prompt": "{critique} Reply with only the call.\n\n{problem}",
    "explanations": "right",
    "thinking_end": None,
    "votes_on": "whole",
    "paraphrase_column": None,
    "paraphrase_tokens": 16,
    "answer_cue": "{answer}",
}


def get_config(method: str = "trace") -> ConfigDict:
    config = default_config(method)
    config.steps = 36
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.data.train = "requests"
    config.rollout.update(prompts=4, group_size=4, max_new_tokens=8)
    config.optimizer.update(learning_rate=5e-5, decay_start=20, decay_steps=10, final_fraction=0.2)
    config.engine.micro_batch = 16
    config.checkpoint.update(every=20, keep=1)
    config.eval.problems = 240
    if "teacher" in config.method:  # 135M parameters cannot follow a note, but can copy an earlier turn.
        config.method.solution_prompt = None
    if method == "trace":
        config.method.update(
            teacher_sees="reference",
            teacher="frozen",
            annotator="reference",
            coverage=1.0,
            key_spans="off",
            error_spans="forward",
            vocabulary_clip=None,  # The clip would remove the gradient of the token that has to rise.
            hold_steps=20,
            decay_steps=10,
        )
    if method == "sdar":
        config.method.skills = _SKILLS
    if method in ("seed", "experiential"):
        config.method.update(coach_tokens=16, coach_tag=None)
    if method == "failed_opd":
        config.method.teacher_model = "HuggingFaceTB/SmolLM2-360M-Instruct"
    config.method.update({key: value for key, value in _STAGES.items() if key in config.method})
    if "instruction_prompt" in config.method:  # One completion holds several answers.
        config.rollout.max_new_tokens = 32
    return config
