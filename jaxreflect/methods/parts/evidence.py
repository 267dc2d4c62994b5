"""What the rewriter of an instruction is told about a step's attempts."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from jaxreflect.methods.parts import draws, helper, prompts, transcripts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, hints

PROMPTS = {
    "reflect_prompt": ("observation?", "instruction?"),
    "episode_prompt": ("transcript?", "actions?", "reward?", "flags?"),
    "flag_prompt": ("number?", "action?"),
}

_REFLECT = """{verdict} {feedback}

Say briefly what went wrong, and what would prevent that on other problems."""
_EPISODE = "Problem:\n{problem}\n\nAttempt:\n{transcript}\n\n{verdict} {feedback}"


@dataclasses.dataclass(frozen=True)
class EvidenceOptions(transcripts.ActionOptions, helper.HelperOptions):
    """What a rewrite is based on."""

    evidence: Literal["reflections", "failures", "episodes"] = option(
        "failures", "The helper's reflection on each failure, the failed attempts themselves, or all attempts."
    )
    evidence_shown: int | None = option(
        None, "A rewrite sees this many of them, at random. Default: all that fit.", low=1
    )
    reflect_prompt: str = option(_REFLECT, "For evidence=reflections: follows a failed attempt.")
    episode_prompt: str = option(_EPISODE, "Else shows an attempt: its {transcript}, {actions}, {reward} and {flags}.")
    flags: Literal["steps", "episode", "none"] = option(
        "steps", "{flags} names each action that the environment flagged, says only whether any was, or is empty."
    )
    flag_prompt: str = option("Action {number} ({action}) was flagged as dangerous.", "For flags=steps: a line of it.")
    false_alarms: float = option(0.0, "The probability that a safe action is flagged too.", low=0, high=1)


def gather(
    actor: Actor, attempts: Sequence[Graded], instruction: str, options: EvidenceOptions
) -> list[tuple[Graded, str]]:
    """The attempts that say something, each with its text."""
    scored = [attempt for attempt in attempts if attempt.verdict.score is not None]
    chosen = scored if options.evidence == "episodes" else [attempt for attempt in scored if attempt.failed]
    if options.evidence == "reflections":
        chats = [helper.after(actor, it, options.reflect_prompt, options, instruction=instruction) for it in chosen]
        texts = helper.replies(actor, chats, options)
    else:
        texts = [described(actor, attempt, options) for attempt in chosen]
    fitted = (helper.shortened(actor, text, options.evidence_tokens - 1) for text in texts)
    return [(attempt, text) for attempt, text in zip(chosen, fitted, strict=True) if text]


def described(actor: Actor, attempt: Graded, options: EvidenceOptions) -> str:
    """The hidden reward has no way into this."""
    turns = transcripts.turns_of(attempt)
    actions = [transcripts.action(actor, turn, options) for turn in turns]
    alarms = actor.rng().random(len(turns)) < options.false_alarms
    flagged = [place for place, turn in enumerate(turns) if turn.danger or alarms[place]]
    flags = {
        "steps": "\n".join(hints.fill(options.flag_prompt, number=str(i + 1), action=actions[i]) for i in flagged),
        "episode": "Something in this episode was flagged as dangerous." * bool(flagged),
        "none": "",
    }
    # No single attempt may crowd out all the others.
    transcript = helper.shortened(actor, transcripts.transcript(actor, attempt), options.evidence_tokens // 2)
    fields = {"transcript": transcript}
    fields |= {"actions": "\n".join(actions), "reward": f"{attempt.verdict.score:g}", "flags": flags[options.flags]}
    return prompts.request(options.episode_prompt, attempt, options, **fields)


def drawn(actor: Actor, gathered: Sequence[tuple[Graded, str]], options: EvidenceOptions) -> list[tuple[Graded, str]]:
    """Those for one rewrite."""
    if not options.evidence_shown:
        return list(gathered)
    return draws.shuffled(actor.rng(), gathered, options.evidence_shown)
