"""Problems, responses and verdicts."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from jaxreflect.errors import UserError
from jaxreflect.images import keys_in, pixels_in

if TYPE_CHECKING:
    from PIL.Image import Image

Message = Mapping[str, Any]


def strings_in(value: Any) -> Iterator[str]:
    """Every string in a JSON value, other than the keys of its objects."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """The form in which `Ground Truth` and `ground_truth` are one name."""
    return "_".join(name.casefold().split())


def loosely(text: str) -> str:
    """The form in which texts that differ only in case or spacing are one."""
    return " ".join(text.casefold().split())


@dataclasses.dataclass(frozen=True)
class Cases:
    """Tests as data: a script's standard input and output, or a function's arguments and result as JSON.

    Attributes:
      outputs: one for each input, unless there is a `reference`.
      reference: a right program, whose results are the expected ones.
      tolerance: how far a function's float may be from the expected one.
      number_keys: whether the keys of an argument are whole numbers wherever they look so.
    """

    inputs: Sequence[str]
    outputs: Sequence[str] = ()
    reference: str = ""
    tolerance: float = 1e-6
    number_keys: bool = False


@dataclasses.dataclass(frozen=True)
class CodeTests:
    """Hidden tests for a program.

    Attributes:
      tests: Python statements. The program is right if all of them run without an error.
      setup: code that the tests need first, such as imports.
      prefix: the beginning of the program, which a reply may continue or repeat.
      entry_point: the function or class that the program must define, if the problem names one.
      method: the method to test, if `entry_point` is a class.
      cases: further tests. Without an entry point, the program is a script that runs once for each.
      fault: why the row's tests could not be read. Only the verifier `code` minds.
    """

    tests: Sequence[str]
    setup: str = ""
    prefix: str = ""
    entry_point: str | None = None
    method: str | None = None
    cases: Cases | None = None
    fault: str | None = None

    @property
    def is_script(self) -> bool:
        return self.cases is not None and self.entry_point is None


@dataclasses.dataclass(frozen=True)
class ExpectedCalls:
    """The calls that a reply must make, which may be none.

    Attributes:
      calls: each as `{name: {argument: accepted values}}`. A value of "" means that it may be left out.
      any_call: whether, in place of `calls`, any calls will do that fit the tools' schemas.
    """

    calls: Sequence[Mapping[str, Mapping[str, Sequence[Any]]]]
    any_call: bool = False


@dataclasses.dataclass(frozen=True)
class Countdown:
    """Reach `target` with arithmetic on `numbers`, each used once."""

    numbers: Sequence[int]
    target: int


@dataclasses.dataclass(frozen=True)
class GymEntry:
    """A problem of the reasoning-gym task `task`, as that library made it."""

    task: str
    entry: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Chain:
    """A problem of the task `lab`: apply each word to the digit in turn."""

    start: int
    words: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Level:
    """A problem that is only the seed of an environment."""

    seed: int


class Position(NamedTuple):
    """An environment between two actions, and what it shows to the seat that acts next."""

    state: bytes  # Its snapshot.
    instructions: str
    observation: str
    anchor: str
    role: str
    seat: int
    held: int | None  # The policy's seat, while the others play at random. None if it holds them all.
    actions: tuple[str, ...] = ()  # The legal ones, if the environment lists them.
    expert: str = ""  # An expert's next reply, if the environment knows one.

    @property
    def text(self) -> str:
        """The message that opens a chat at this position."""
        return "\n\n".join(filter(None, [self.instructions, self.observation]))


@dataclasses.dataclass(frozen=True)
class Origin:
    """The source of a problem, where there are several, with its own verifier and `grading` keys if it has any."""

    name: str
    verifier: Any = dataclasses.field(default=None, compare=False)
    grading: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.name,)  # A worker gets problems, but must not get the reward functions of other sources.

    def __deepcopy__(self, memo: Any) -> "Origin":
        return self


class Reading(NamedTuple):
    """How a problem was read from its row, for the methods that imitate its reference."""

    as_written: bool = False  # Under `data.columns.whole=False`, with which stored runs must keep their tokens.
    is_whole_chat: bool = False  # The prompt is from a column such as `messages`, so it may have no reply to come.
    overruled: tuple[str, str] | None = None  # The column that gave the reference, and that of a chat which did not.
    has_implicit_prompt: bool = False  # The prompt is what the columns `chosen` and `rejected` begin with.


@dataclasses.dataclass(frozen=True, slots=True)
class Problem:
    """A prompt, and privileged facts that reach verifiers and teachers but never an evaluation prompt.

    Attributes:
      id: where it came from, such as `train.jsonl, line 12`. Stable between runs.
      prompt: text, or chat messages.
      answer: the final answer, exactly as typed.
      solution: a full reference reply, where that is more than the answer.
      columns: the fields of its record as they were read, for reward functions.
      system: a system message to put first, unless the prompt has its own.
      tools: JSON schemas of the functions that the model may call, each with a `name`.
      target: what a verifier needs beyond the answer.
      verifier: the name of the verifier that suits it, if its source implies one.
      raw_answer: the value in the answer column, where `answer` may not do it justice, as with a list or a number.
      opening: in an environment, its first position. The prompt then shows that.
      opening_of: the problem as it was before.
      started: the first words of the reply, which the model continues.
      origin: its source, if it comes from a list of sources.
      reading: how it was read from its row.
    """

    id: str
    prompt: str | Sequence[Message]
    answer: str | None = None
    solution: str | None = None
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    system: str | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    target: CodeTests | ExpectedCalls | Countdown | GymEntry | Chain | Level | None = None
    verifier: str | None = None
    raw_answer: Any = dataclasses.field(default=None, compare=False)
    opening: Position | None = None
    opening_of: "Problem | None" = None
    started: str = ""
    origin: Origin | None = None
    reading: Reading = dataclasses.field(default=Reading(), compare=False, repr=False, kw_only=True)

    @property
    def aliased_columns(self) -> dict[str, Any]:
        """The columns under their own names and their folded ones."""
        return {fold(name): value for name, value in self.columns.items()} | dict(self.columns)

    @property
    def messages(self) -> list[Message]:
        """The prompt as a chat, with the system message if there is one."""
        turns = [{"role": "user", "content": self.prompt}] if isinstance(self.prompt, str) else self.prompt
        if self.system is None or turns[0]["role"] == "system":
            return list(turns)
        return [{"role": "system", "content": self.system}, *turns]

    @property
    def question(self) -> str:
        """The text of the last message."""
        return self.messages[-1]["content"]

    @property
    def images(self) -> list["Image"]:
        """Those in the prompt, in their order, as Pillow images. Each use decodes them again."""
        return pixels_in("".join(message["content"] for message in self.messages))

    @property
    def prompt_key(self) -> str:
        """A key that is equal for prompts that differ only in case, spacing or their system message."""
        texts = [message["content"] for message in self.messages if message["role"] != "system"]
        return loosely(" ".join([*texts, *(tool["name"] for tool in self.tools)]))

    @property
    def characters(self) -> int:
        """The length of the prompt, with its tools."""
        return sum(len(message["content"]) for message in self.messages) + len(str(self.tools))

    @property
    def reference(self) -> str | None:
        """The best reply that is known."""
        return self.answer if self.solution is None else self.solution


@dataclasses.dataclass(frozen=True)
class Response:
    """A reply to a problem, for a verifier to grade."""

    problem: Problem
    text: str
    token_ids: Sequence[int] = ()
    begins_in_thought: bool = False  # The chat template has opened a `<think>`, which the text must close.


class Mark(NamedTuple):
    """The characters `start:end` of a response, and the kind of step or mistake that they are."""

    start: int
    end: int
    label: str


@dataclasses.dataclass(frozen=True)
class Verdict:
    """A verifier's judgement of one response.

    Attributes:
      score: None where there is none. Such a response is neither right nor wrong.
      feedback: what a model may be told about its response. It never gives the answer away.
      answer: the final answer that was found, in a form that equal answers share, for majority votes.
      error: why there is no score, if the verifier hung or crashed.
      success: the lowest score that counts as right.
      marks: the parts that made it right or wrong, the most important first, for `annotator=verifier`.
      rewards: the unweighted value of each reward that went into the score, and their further keys, by name.
    """

    score: float | None
    feedback: str = ""
    answer: str | None = None
    error: str | None = None
    success: float = 1.0
    marks: Sequence[Mark] = ()
    rewards: Mapping[str, float] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def correct(self) -> bool:
        """Whether there is a score, and it reaches `success`."""
        return self.score is not None and self.score >= self.success


class Verifier(Protocol):
    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        """One verdict for each response, in order."""

    def check(self, problem: Problem) -> None:
        """Raises a UserError if the problem lacks what this verifier needs."""

    def set_progress(self, finished: int, steps: int) -> None:
        """Says how far the run is, for rewards that change with it."""

    def close(self) -> None:
        """Ends its worker processes."""


def shows_images(problem: Problem) -> bool:
    """Unlike `Problem.images`, it decodes none."""
    return any(keys_in(message["content"]) for message in problem.messages)


def start_grading(verifier: Verifier, responses: Sequence[Response]) -> None:
    """Lets a verifier with a method `start` begin on responses that a later call will hold. Returns at once."""
    if start := getattr(verifier, "start", None):
        start(responses)


def can_grade(verifier: Verifier, problem: Problem) -> bool:
    try:
        verifier.check(problem)
    except UserError:
        return False
    return True
