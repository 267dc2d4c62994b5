"""Shows the review of an episode another of the same problem, which ended the other way."""

import dataclasses

from jaxreflect.methods.parts import prompts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Rollout, hints
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class ContrastOptions(prompts.VerdictOptions):
    """The episode with the opposite outcome that a review is shown."""

    contrast_prompt: str | None = option(
        "For comparison, another episode of this task:\n{transcript}\n{verdict}",
        "Follows the request for a review if the group has such an episode, whose {verdict}, {actions} and "
        "{transcript} it may show. None shows none.",
        formerly=None,
    )


def check_options(options: ContrastOptions) -> None:
    fields = ("verdict", "actions", "transcript", "feedback", "problem")
    hints.check_fields("method.contrast_prompt", options.contrast_prompt or "", optional=fields)


def opposite(episode: Graded, group: Group) -> Graded | None:
    """The group's last loss for a win, and its last win for a loss. An episode without a score is neither."""
    won, lost = episode.verdict.correct, episode.failed
    others = [other for other in group.members if (won and other.failed) or (lost and other.verdict.correct)]
    return others[-1] if others else None


def with_opposite(
    actor: Actor, request: str, episode: Graded, group: Group, tokens: int, options: ContrastOptions
) -> str:
    """`request`, followed by the opposite episode if there is one and it leaves room for a review of `tokens`."""
    if not options.contrast_prompt:
        return request
    is_shown = False
    if other := opposite(episode, group):
        longer = f"{request}\n\n{_shown(actor, options.contrast_prompt, other, options)}"
        context = actor.tokenizer.next_turn(episode.sample.context, episode.sample.tokens, longer)
        is_shown = actor.room(context) >= tokens
    actor.note("reflection/contrasted", is_shown)
    return longer if is_shown else request


def _shown(actor: Actor, prompt: str, other: Graded, options: ContrastOptions) -> str:
    turns = episode_of(other).turns
    actions = [" ".join(actor.said(turn).split()) for turn in turns]
    exchanges = [f"{turn.position.observation}\n> {action}" for turn, action in zip(turns, actions, strict=True)]
    fields = {"actions": "\n".join(actions), "transcript": "\n".join(exchanges)}
    return prompts.request(prompt, other, options, **fields)


def size(rollout: Rollout, prompt_tokens: int, options: ContrastOptions) -> int:
    """The most tokens that it adds to a request. A transcript also holds the first observation."""
    fields = {"actions": rollout.max_new_tokens, "transcript": prompt_tokens + rollout.max_new_tokens}
    return prompts.size(options.contrast_prompt, prompt_tokens, options, **fields) if options.contrast_prompt else 0
