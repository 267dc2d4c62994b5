"""One model documents a piece of code, and then writes the code again from that text alone. Both directions are
trained, and each is standardised apart:

    S          the similarity of the two programs, from 0 to 1
    D          0 for a text that is blank or cut off, 0.5 for one without `form_pattern`, and otherwise 1
    the text   S * D
    the code   S

The code is a problem's reference, and its prompt is not used. Pasting the code into the text would win, so watch
`rebuild/copied`, the share of the code's word 5-grams that the text holds.

**Departures.** `S` is the ROUGE-L of the programs' words and signs, where the paper compares their dependence graphs.
The prompts are ours.

**Our reading.** We had the abstract and two notes. The reward of the code, and the measure of form, are ours.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import proposals, roles
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Sample, grouping, hints
from jaxreflect.rollout.contexts import reference_tokens
from jaxreflect.tasks import overlap

_DOCUMENT = "{code}\n\nDescribe what this code does, with one example, so that someone could write it. Show no code."
_REBUILD = "{document}\n\nWrite this code, and nothing else."
_SIGNS = re.compile(r"\w+|[^\w\s]")


@dataclasses.dataclass(frozen=True)
class BatCoder(proposals.ProposalOptions, Staged):
    """Documents a piece of code, rebuilds it from that text, and is paid for how alike the two are."""

    paper = "arXiv 2602.02554"
    prompts: ClassVar = {"document_prompt": ("code",), "rebuild_prompt": ("document",)}

    document_prompt: str = option(_DOCUMENT, "Asks for the text about the {code}.")
    rebuild_prompt: str = option(_REBUILD, "Asks for the code, given that {document}.")
    form_pattern: str = option(r"(?i)\bexample", "What a text in full form holds.")
    compares_thinking: bool = option(False, "Whether the rebuilt code includes the reply's thinking.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        codes = [hints.reference_of(problem, "batcoder") for problem in problems]
        requests = [self.request(self.document_prompt, p, code=code) for p, code in zip(problems, codes, strict=True)]
        written = proposals.write(actor, requests, actor.rollout.group_size, self)
        texts = [[proposals.text_of(actor, sample) for sample in samples] for samples in written]
        form = np.array([[self._form(text) for text in group] for group in texts])  # [P, G]

        kept = [(i, j) for i, j in np.ndindex(form.shape) if form[i, j]]
        contexts = [
            roles.asking(actor, self.request(self.rebuild_prompt, problems[i], document=texts[i][j])) for i, j in kept
        ]
        rebuilt = dict(zip(kept, actor.sample(contexts, after=[written[i][j] for i, j in kept]), strict=True))
        alike = np.zeros(form.shape)
        for (i, j), [sample] in rebuilt.items():
            alike[i, j] = self._similarity(actor, sample, codes[i])
            actor.note("rebuild/copied", overlap.shared_ngrams(codes[i], [texts[i][j]], [5]))
        actor.note("rebuild/similarity", *alike[form > 0])

        documents = [*map(grouping.with_scores, problems, written, alike * form)]
        programs = [
            grouping.with_scores(problem, [it for (k, _), [it] in rebuilt.items() if k == i], alike[i, form[i] > 0])
            for i, problem in enumerate(problems)
        ]
        return Collected(
            grouping.flat([*self.credit(documents, proposals.PROPOSAL), *self.credit(programs, "rebuild")])
        )

    def _form(self, text: str) -> float:
        return 0.0 if not text else 1.0 if re.search(self.form_pattern, text) else 0.5

    def _similarity(self, actor: Actor, sample: Sample, code: str) -> float:
        text = actor.plain_text(sample) if self.compares_thinking else actor.said(sample)
        return overlap.rouge_l(_SIGNS.findall(text), _SIGNS.findall(code)) * actor.is_graded(sample)

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_pattern("method.form_pattern", self.form_pattern)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        proposals.require_text(problem, "batcoder")
        tokens = reference_tokens(actor.tokenizer, problem, hints.reference_of(problem, "batcoder"))
        if len(tokens) > actor.rollout.max_new_tokens:
            raise UserError(f"{problem.id}: its code has {len(tokens)} tokens. Raise rollout.max_new_tokens to that.")

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        request = self.size(self.document_prompt, prompt_tokens, code=rollout.max_new_tokens)
        rebuilding = self.size(self.rebuild_prompt, prompt_tokens, document=self.proposal_tokens)
        return [
            proposals.load(rollout.prompts, rollout.group_size, request, self),
            Load("rebuild", rollout.prompts * rollout.group_size, 1, rebuilding, rollout.max_new_tokens),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
