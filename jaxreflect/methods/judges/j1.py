"""The policy learns to name the better of two replies, and to gain from being made to think longer. Each pair is shown
in both orders.

    tuning      fine-tuning on its own right verdicts, among them those that came right only after a forced "wait"
    then        GRPO, with the reward 1 for the right letter

A forced wait replaces the end of the thinking, or the verdict of a model that does not think, by `wait_words`, and the
model goes on. An evaluation gives `eval/verdict_accuracy`, and `eval/verdict_accuracy_waiting` after `waits` of them.

**Our reading.** We had the abstract alone, so the pairwise form, both stages and the prompt are ours. The first stage
samples its own traces, where the paper prepares a data set. Another paper on judges has the same name.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.parts import cases, judges, pairs, phases, spans
from jaxreflect.methods.staged import Staged
from jaxreflect.model.messages import END_THINK
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Row, Tokens, grouping
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.problem import Mark

Trace = tuple[Tokens, Tokens]  # A request's context, and a reply to it.


@dataclasses.dataclass(frozen=True)
class J1(pairs.PairOptions, cases.CaseOptions, Staged):
    """Learns to judge which of two replies is better, and to gain from thinking longer."""

    paper = "arXiv 2505.11875"
    prompts: ClassVar = {"compare_prompt": ("first", "second")}

    tuning_steps: int = option(100, "The steps of the first stage; 0 leaves it out.", low=0)
    wait_words: str = option("Wait,", "What makes the model think on.")
    waits: int = option(2, "How often an evaluation forces them; 0 for no such evaluation.", low=0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        asked, sampled = self._cases(actor, problems)
        is_tuning = phases.current(actor, {"tuning": self.tuning_steps, "reinforcing": 0}) == "tuning"
        judged = cases.answer(actor, asked, 1 if is_tuning else actor.rollout.group_size, self.judging_tokens)
        actor.note("judging/accuracy", *(group.accuracy for group in judged if group.samples))
        if not is_tuning:
            return Collected([*sampled, *grouping.flat(self.credit(judged, cases.JUDGING))])

        first = [(case, member) for case, group in zip(asked, judged, strict=True) for member in group.members]
        wrong = [(case, (m.sample.context, m.sample.tokens)) for case, m in first if m.failed]
        longer = zip(wrong, self.think_on(actor, [trace for _, trace in wrong]), strict=True)
        mended = [trace for (case, _), trace in longer if self._is_right(actor, case, trace)]
        kept = [*((m.sample.context, m.sample.tokens) for _, m in first if not m.failed), *mended]
        rows = [Row(*trace, mask=False, masks={phases.TUNING: True}, role=phases.TUNING) for trace in kept]
        return Collected([*sampled, *rows], metrics={"judging/mended": len(mended) / len(wrong) if wrong else None})

    def _cases(self, actor: Actor, problems: Sequence[Problem]) -> tuple[list[cases.Case], list[Row]]:
        found, sampled = pairs.draw(actor, problems, self)
        actor.note("pairs/found", *(pair is not None for pair in found))

        def shown(reply: pairs.Reply) -> str:
            return judges.framed(reply.text if self.judge_sees_thinking else after_thinking(reply.text).strip(), self)

        both = [(pair.chosen.problem, shown(pair.chosen), shown(pair.rejected)) for pair in found if pair]
        return [cases.of_two(*replies, order, self) for replies in both for order in (True, False)], sampled

    def think_on(self, actor: Actor, traces: Sequence[Trace]) -> list[Trace]:
        """Each trace after one forced wait. One without room for more stays as it is."""

        def reopened(tokens: Tokens) -> Tokens:
            text = actor.tokenizer.decode(tokens := actor.without_stop_token(tokens), special=True)
            ends = [*re.finditer(END_THINK, text)][:1] or [*re.finditer(cases.A_B, text)][-1:]
            cut = spans.marked_tokens(actor.tokenizer, tokens, Mark(*ends[0].span(), "")).start if ends else len(tokens)
            return (*tokens[:cut], *actor.tokenizer.vocabulary.encode(self.wait_words))

        begun = [(context, reopened(tokens)) for context, tokens in traces]
        rests = actor.ask([context + tokens for context, tokens in begun], self.judging_tokens)
        return [
            (new[0], new[1] + rest.tokens) if rest else old for old, new, rest in zip(traces, begun, rests, strict=True)
        ]

    def _is_right(self, actor: Actor, case: cases.Case, trace: Trace) -> bool:
        has_ended = trace[1][-1] in actor.tokenizer.stop_ids
        return has_ended and case.is_answered_by(after_thinking(actor.tokenizer.whole_reply(*trace)))

    def held_out_metrics(self, actor: Actor, problems: Sequence[Problem]) -> Mapping[str, float]:
        asked = self._cases(actor, problems)[0]
        answered = zip(asked, cases.answer(actor, asked, 1, self.judging_tokens), strict=True)
        found = [(case, (sample.context, sample.tokens)) for case, group in answered for sample in group.samples]
        asked, traces = [case for case, _ in found], [trace for _, trace in found]

        def accuracy() -> float:
            return cases.balanced_accuracy(asked, [*map(self._is_right, [actor] * len(asked), asked, traces)])

        metrics = {"verdict_accuracy": accuracy()}
        for _ in range(self.waits):
            traces = self.think_on(actor, traces)
            metrics["verdict_accuracy_waiting"] = accuracy()
        return metrics if asked else {}

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        pairs.check_rollout(rollout, self)
        return [*super().terms(rollout), phases.tuning_term()]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def check(self, actor: Actor, problem: Problem) -> None:
        pairs.check_problem(actor, problem, self)
        self.check_room(actor, problem)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **pairs.snapshots(self)}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        request = cases.request_tokens(self.compare_prompt, prompt_tokens, rollout.max_new_tokens, self)
        count, forced = 2 * rollout.prompts, self.judging_tokens + len(self.wait_words.encode())
        return [
            *pairs.loads(rollout, prompt_tokens, self)[:-1],
            Load(cases.JUDGING, count, rollout.group_size, request, self.judging_tokens),
            Load("waiting", count, 1, request + max(self.waits, 1) * forced, self.judging_tokens, trained=False),
            Load(phases.TUNING, count, 1, request, forced + self.judging_tokens, sampled=False),
        ]

    @property
    def needs_verifier(self) -> bool:
        return self.pairs != "data"
