"""GRPO with a population of instructions. Each problem draws one, which its whole group is shown:

    P(I_j) = softmax(w / tau)_j        w_j is a moving average of the reward under I_j

Every `prune_every` steps the lower half is pruned. Every `propose_every` steps the helper reads the best instruction
and some recent failures, and proposes new ones. Those that do best in a trial fill the free places, and start at their
trial score. The failures are never trained on. An evaluation takes the instruction with the highest `w`. With one
instruction and no proposals, this is GRPO.

**Our reading.** We had the abstract and notes. The moving average, the newcomers' start and all the defaults are
inferred. Pruning leaves at least half of `population`, and an instruction that has not been used yet has the mean `w`.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.special

from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import advantages, draws, evidence, helper, instructions, store, text_search
from jaxreflect.methods.with_memory import TrainedWithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, grouping

_FAILURES, _MOST_FAILURES = "failures", 64


@dataclasses.dataclass(frozen=True)
class InstructionPopulation(
    evidence.EvidenceOptions, instructions.InstructionOptions, advantages.AdvantageOptions, TrainedWithMemory
):
    """Trains with instructions drawn from a population, which is pruned and renewed from failures."""

    paper = "arXiv 2512.01945"
    prompts: ClassVar = (
        instructions.PROMPTS | evidence.PROMPTS | {"rewrite_prompt": text_search.PROMPTS["rewrite_prompt"]}
    )

    other_instructions: tuple[str, ...] = option((), "Further instructions to begin with.")
    population: int = option(7, "The most instructions.", low=1)
    selection_temperature: float = option(0.2, "tau. The lower it is, the more often the best is drawn.", low=1e-6)
    average_rate: float = option(
        0.2, "How far an instruction's w moves towards each group's mean reward.", low=0, high=1
    )
    prune_every: int = option(5, "Steps between prunings.", low=1)
    propose_every: int = option(15, "Steps between proposals.", low=1)
    proposals: int = option(6, "New instructions that are written and tried each time; 0 for none.", low=0)
    evolves_until: int = option(150, "From this step on, the population stays as it is.", low=0)
    rewrite_prompt: str = option(text_search.REWRITE, "Asks for a new {instruction}, given the {evidence}.")
    evidence_shown: int | None = 4
    trial_problems: int = 200

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        live = instructions.live(instructions.begun(memory, self.instruction, *self.other_instructions))
        places = actor.rng().choice(len(live), len(problems), p=self.shares(live)) if live[1:] else [0] * len(problems)
        drawn = [live[place] for place in places]
        shown = zip(problems, ([version["text"]] for version in drawn), strict=True)
        notes = [helper.note(actor, problem, self.memory_prompt, texts, self) for problem, texts in shown]
        groups = actor.attempt(problems, notes=notes)
        for version, group in zip(drawn, groups, strict=True):
            store.record_use(actor, memory, [([version], group.members)])
            if rewards := [verdict.score for verdict in group.verdicts if verdict.score is not None]:
                reward, weight = float(np.mean(rewards)), instructions.stored(memory, version)["score"]
                average = reward if weight is None else weight + self.average_rate * (reward - weight)
                instructions.update(memory, version, average)

        steps, attempts = actor.step + 1, grouping.members(groups)
        if steps <= self.evolves_until:
            if self.proposals:
                failures = [text for _, text in evidence.gather(actor, attempts, "", self)]
                state[_FAILURES] = [*state.get(_FAILURES, ()), *failures][-_MOST_FAILURES:]
            if steps % self.prune_every == 0:
                text_search.keep_best(memory, -(-self.population // 2))
            if steps % self.propose_every == 0 and state.get(_FAILURES):
                self.propose(actor, memory, state[_FAILURES])
        actor.note("population/size", len(instructions.live(memory)))
        return self.collected(grouping.flat(advantages.group_rows(groups, "attempt", None, self)), state, attempts)

    def shares(self, live: Sequence[Entry]) -> np.ndarray:
        weights = np.ma.masked_invalid(np.array([entry["score"] for entry in live], float))
        return scipy.special.softmax(
            weights.filled(weights.mean() if weights.count() else 0) / self.selection_temperature
        )

    def propose(self, actor: Actor, memory: list[Entry], failures: Sequence[str]) -> None:
        live, rng = instructions.live(memory), actor.rng()
        parent, problems, requests = live[self.shares(live).argmax()], instructions.fixed_problems(actor, self), []
        for _ in range(self.proposals * (len(live) < self.population)):
            drawn = draws.shuffled(rng, failures, self.evidence_shown)
            fields = {"instruction": parent["text"], "evidence": helper.joined(actor, drawn, self.evidence_tokens)}
            requests.append(self.request(self.rewrite_prompt, actor.problems[0], **fields))
        known, tried = {"", *(entry["text"] for entry in live)}, []
        for text in dict.fromkeys(text for text in helper.ask(actor, requests, self) if text not in known):
            memory.append(child := instructions.successor(actor, memory, parent, text))
            score = instructions.mean_reward(instructions.trial(actor, problems, child, self))
            tried.append(instructions.update(memory, child, score))
        actor.count("problems/further", len(problems) * bool(tried))
        for child in sorted(tried, key=lambda entry: -store.worth(entry))[self.population - len(live) :]:
            instructions.retire(memory, child, "refused")

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        live = instructions.live(memory) or instructions.begun([], self.instruction)
        # One that the run has never drawn has no score, but unlike a user's it has not been chosen either.
        tested = [entry for entry in live if entry["score"] is not None or entry["source"] != "run"]
        return instructions.attempt(actor, problems, n, instructions.best(tested or live), self)

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)

    @property
    def picks_problems(self) -> bool:
        return self.proposals > 0

    def largest_call(self, rollout: Rollout) -> int:
        return max(super().largest_call(rollout), self.trial_problems, self.proposals)
