"""Imitation, with what other actions would have led to. At each state of an expert's episode the policy samples
`alternatives` actions, and those that differ from the expert's are played for one turn. No reward is used.

- `world_model`: for `world_steps` steps the loss is on the observation that follows each action, the expert's too.
  Plain imitation follows.
- `reflection`: shown both actions and their results, the model explains why the expert's is better. It then learns to
  give that explanation and the expert's action from the state alone, beside the expert's episode.

The expert is the column `actions`, or the environment's `Step.expert`.

**Departures.** Alternatives come from the current policy, where the paper draws them once, in some tasks from the
legal actions. An explanation is not checked for the action that it argues for.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from jaxreflect import images
from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method
from jaxreflect.methods.parts import demonstrations, phases, prompts, roles, transcripts, turn_control, written
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Problem, Rollout, Row, Turn, hints
from jaxreflect.rollout.episodes import episode_of, require_one_sequence

_EXPLAIN = """{problem}\n\nYou have just seen: {observation}\n\nThe action {expert} leads to: {expert_outcome}
The action {other} leads to: {other_outcome}\n\nAs if about to act, explain briefly why the first is better."""
_FIELDS = ("observation?", "expert?", "expert_outcome?", "other?", "other_outcome?")


@dataclasses.dataclass(frozen=True)
class EarlyExperience(transcripts.ActionOptions, Method):
    """Imitates an expert, and learns from the results of its own other actions at the expert's states."""

    paper = "arXiv 2510.08558"
    needs_environment: ClassVar[bool] = True

    learns: Literal["world_model", "reflection"] = option("world_model", "What the other actions' results are for.")
    alternatives: int = option(3, "The actions that are sampled at each state (K).", low=1)
    world_steps: int = option(50, "For learns=world_model: the steps before imitation begins.", low=0)
    compare_actions_prompt: str = option(_EXPLAIN, "For learns=reflection: asks for the explanation.")
    explanation_tokens: int = option(256, "The longest explanation.", low=1)
    explained_form: str = option("<think>{explanation}</think>{expert}", "The reply that is learnt from it.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        shown, predicts = demonstrations.play(actor, problems), self.learns == "world_model"
        imitation = demonstrations.rows(shown, written.WRITTEN)
        if predicts and phases.current(actor, {"world": self.world_steps, "imitation": 1}) == "imitation":
            return Collected(imitation)
        states = [(index, at, turn) for index, it in enumerate(shown) for at, turn in enumerate(episode_of(it).turns)]
        starts = [turn_control.start_after(shown[index], at) for index, at, _ in states]
        tried = turn_control.one_turn(actor, starts, self.alternatives)
        others = [
            (index, expert, other)
            for (index, _, expert), group in zip(states, tried, strict=True)
            for other in (episode_of(member).turns[-1] for member in group.members)
            if transcripts.action(actor, other, self) != transcripts.action(actor, expert, self)
        ]
        actor.count("alternatives", len(others))
        if predicts:
            return Collected([self._result(actor, index, turn) for index, _, turn in (*states, *others)])
        requests = [roles.asking(actor, self._request(actor, shown[index].problem, *turns)) for index, *turns in others]
        for (index, expert, _), reply in zip(others, actor.ask(requests, self.explanation_tokens), strict=True):
            if reply and reply.stopped and actor.said(reply):
                text = hints.fill(self.explained_form, explanation=actor.said(reply), expert=actor.said(expert))
                imitation.append(written.written_row(actor, expert.context, [written.Piece(text)], group=index))
        return Collected(imitation)

    def _result(self, actor: Actor, group: int, turn: Turn) -> Row:
        """The observation as the chat shows it, cut to the length of an episode. No image can be predicted."""
        before = (*turn.context, *actor.without_stop_token(turn.tokens))
        text = images.replaced(turn.outcome, lambda key: "")
        after = actor.tokenizer.next_turn(turn.context, turn.tokens, text, turn.position.role)
        tokens = after[len(before) :][: min(actor.rollout.max_new_tokens, actor.room(before))]
        return Row(before, tokens, role=written.WRITTEN, group=group)

    def _request(self, actor: Actor, problem: Problem, expert: Turn, other: Turn) -> str:
        fields = {"expert": actor.said(expert), "other": actor.said(other), "observation": expert.position.observation}
        fields |= {"expert_outcome": expert.outcome, "other_outcome": other.outcome}
        return prompts.request(self.compare_actions_prompt, problem, self, **fields)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [written.term()]

    def __post_init__(self) -> None:
        prompts.check_options({"compare_actions_prompt": _FIELDS}, self)
        hints.check_fields("method.explained_form", self.explained_form, needed=["explanation", "expert"])

    def check(self, actor: Actor, problem: Problem) -> None:
        demonstrations.check_problem(actor, problem)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        require_one_sequence(rollout)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        states, episode = rollout.prompts * rollout.max_turns, rollout.max_new_tokens
        tried = turn_control.load(rollout, prompt_tokens, self.alternatives)._replace(contexts=states)
        count, reflects = states * (self.alternatives + 1), self.learns == "reflection"
        asked = hints.size(self.compare_actions_prompt, problem=prompt_tokens) + 3 * episode
        explaining = Load("explanation", count, 1, asked, self.explanation_tokens, trained=False)
        reply = self.explanation_tokens + hints.size(self.explained_form, expert=rollout.turn_tokens)
        learnt = written.load(count, prompt_tokens + episode, max(episode, reply * reflects))
        return [tried, learnt, *([explaining] if reflects else [])]
