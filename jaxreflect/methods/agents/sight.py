"""Steers a search agent by what each result is worth. The initial model gives the information gain

    IG = mean log p(gold answer | context, result) - mean log p(gold answer | context)

A repeated query gets no result, but a hint to change it. `IG` below `poor_gain` brings a hint to name what is missing.
Above `good_gain`, a copy of the episode is forked with a hint to answer. Forks take places in the group, and fresh
episodes fill the rest. Hints get no loss and `IG` is not paid. GRPO has

    R = s + 0.1 [s > 0 and it searched] + 0.2 [its evidence holds the gold answer]

where `s` is the score, -1 after an invalid turn, and -0.5 without an answer. Evaluation has no hints or forks.

**Our reading.** Half of a group starts first. The code that we read defines the reward for evidence and never adds it;
the abstract has it.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from jaxreflect.methods.base import Load, Snapshot, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import credit, scoring, turn_control
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Start
from jaxreflect.rollout.episodes import episode_of
from jaxreflect.tasks.environments.search import gold_answers
from jaxreflect.tasks.problem import loosely


@dataclasses.dataclass(frozen=True)
class SIGHT(GRPO):
    """Adds hints and forks to a search agent's episodes, by the information gain of each result."""

    paper = "arXiv 2602.11551"
    needs_environment: ClassVar[bool] = True

    poor_gain: float = option(0.0, "Below this gain, a result brings missing_hint.")
    good_gain: float = option(0.5, "Above this gain, it brings a fork with answer_hint.")
    repeat_hint: str = option("You have searched for that already. Change the query.", "Follows a repeated query.")
    missing_hint: str = option("That did not help. Say what is still missing, and search for it.", "See poor_gain.")
    answer_hint: str = option("That helped. Answer if you can, or go on to the next fact.", "See good_gain.")
    evidence_pattern: str = pattern("(?s)<evidence>.*?</evidence>", "Finds what a turn has taken from a result.")
    answer_cue: str = "<answer>{answer}</answer>"

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        free = [size // 2 for size in sizes]

        def after_turn(attempts: Sequence[Graded], owners: Sequence[int]) -> list[list[Start]]:
            starts = [*map(turn_control.going_on, attempts)]
            searched = [i for i, it in enumerate(attempts) if starts[i] and episode_of(it).turns[-1].valid]
            for index, gain in zip(searched, self._gains(actor, [attempts[i] for i in searched]), strict=True):
                [start], queries = starts[index], [self._query(actor.said(turn)) for turn in starts[index][0].earlier]
                if queries[-1] in queries[:-1] and start.position:
                    starts[index] = [start._replace(position=start.position._replace(observation=self.repeat_hint))]
                elif gain < self.poor_gain:
                    starts[index] = [start._replace(note=self.missing_hint)]
                elif gain > self.good_gain and free[owners[index]]:
                    free[owners[index]] -= 1
                    starts[index] = [start, start._replace(note=self.answer_hint)]
            actor.count("forks", sum(len(each) > 1 for each in starts))
            return starts

        groups = turn_control.play_by_turns(actor, problems, [size - size // 2 for size in sizes], after_turn)
        left = [size - len(group.samples) for size, group in zip(sizes, groups, strict=True)]
        free = [0] * len(problems)
        fresh = turn_control.play_by_turns(actor, problems, left, after_turn)
        groups = [Group.of(it.problem, it.members + more.members) for it, more in zip(groups, fresh, strict=True)]
        return credit.reshaped(groups, lambda attempt: self.episode_reward(actor, attempt))

    def episode_reward(self, actor: Actor, attempt: Graded) -> float:
        episode, score = episode_of(attempt), attempt.verdict.score or 0.0
        if not all(turn.valid for turn in episode.turns):
            return -1.0
        marked = (found[0] for turn in episode.turns for found in re.finditer(self.evidence_pattern, turn.text))
        evidence = loosely(" ".join(marked))
        is_backed = any(loosely(gold) in evidence for gold in gold_answers(attempt.problem))
        return score + 0.1 * (score > 0 and len(episode.turns) > 1) + 0.2 * is_backed if episode.end == "done" else -0.5

    def _query(self, said: str) -> str:
        return loosely(re.sub(self.evidence_pattern, "", said))

    def _gains(self, actor: Actor, attempts: Sequence[Graded]) -> list[float]:
        def pairs(attempt: Graded) -> list[scoring.Pair]:
            turn, cue = episode_of(attempt).turns[-1], scoring.gold_cue(actor, attempt.problem, self.answer_cue)
            return [(turn.context, cue), (actor.tokenizer.next_turn(turn.context, turn.tokens, turn.outcome), cue)]

        asked = [*map(pairs, attempts)]
        scores = scoring.logprobs_by_pair(actor, (pair for each in asked for pair in each), "reference")
        gains = [float(scores[after].mean() - scores[before].mean()) for before, after in asked]
        actor.note("gain", *gains)
        return gains

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        actor.check_prompt(
            problem, actor.rollout.max_new_tokens + len(scoring.gold_cue(actor, problem, self.answer_cue))
        )

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), "reference": Snapshot()}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        turns = turn_control.load(rollout, prompt_tokens, 2)._replace(scored=True)
        return [*super().loads(rollout, prompt_tokens), turns]
