"""Problems, responses and verdicts."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

Message = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, slots=True)
class Problem:
    """A prompt, and privileged facts that reach verifiers and teachers but never an evaluation prompt.

    Attributes:
      id: where it came from, such as `train.jsonl:12`. Stable between runs.
      prompt: text, or chat messages.
      answer: the final answer, exactly as typed.
      solution: a full reference reply, where that is more than the answer.
      columns: the other fields of its record, for reward functions.
      system: a system message to put first, unless the prompt has its own.
    """

    id: str
    prompt: str | Sequence[Message]
    answer: str | None = None
    solution: str | None = None
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    system: str | None = None

    @property
    def messages(self) -> list[Message]:
        own = [{"role": "user", "content": self.prompt}] if isinstance(self.prompt, str) else self.prompt
        if self.system is None or own[0]["role"] == "system":
            return list(own)
        return [{"role": "system", "content": self.system}, *own]

    @property
    def question(self) -> str:
        """The text of the last message."""
        return self.messages[-1]["content"]

    @property
    def reference(self) -> str | None:
        """The best reply that is known."""
        return self.answer if self.solution is None else self.solution


@dataclasses.dataclass(frozen=True)
class Response:
    problem: Problem
    text: str
    token_ids: Sequence[int] = ()


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`score` is None where the verifier gave none. Such a response is neither right nor wrong."""

    score: float | None
    feedback: str = ""

    @property
    def correct(self) -> bool:
        return self.score is not None and self.score >= 1


class Verifier(Protocol):
    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        """One verdict for each response, in order."""

    def check(self, problem: Problem) -> None:
        """Raises a UserError if the problem lacks what this verifier needs."""
