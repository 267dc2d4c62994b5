"""Conversations in which the writer solves a walk: alone, with a note, or again after an attempt."""

from writer import Attempt, Given, Turns, Writer, plainly, yes_or_no

from jaxreflect.rollout.actor import CUT_OFF
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import prompts as further
from jaxreflect.tasks.puzzles import walks
from jaxreflect.tasks.puzzles.rules import AVOID, WORDS, Rule
from jaxreflect.tasks.puzzles.walks import Map

_NOTICES = 0.4  # How often a retry shuns the earlier dead end, although nothing has named it.


def plain(writer: Writer) -> Turns:
    puzzle = writer.map()
    return [writer.question(puzzle), writer.attempt(puzzle).text]


def _noted(writer: Writer, puzzle: Map, note: str, attempt: Attempt) -> Turns:
    return [f"{writer.question(puzzle)}\n\n{note}", attempt.text]


def hinted(writer: Writer) -> Turns:
    """The hint is advice, feedback, a reflection, or several notes from a store."""
    puzzle = writer.map()
    earlier = writer.any_attempt(puzzle)
    lost = [
        to
        for step, road in enumerate(puzzle.solution(writer.rng))
        for to in puzzle.exits[road.origin]
        if puzzle.is_dead_end(to, step)
    ]
    kinds = [
        puzzle.hint(puzzle.solution(writer.rng), writer.rng.randint(1, 3)),
        puzzle.hint(puzzle.solution(writer.rng)),
        earlier.feedback,
        f"{earlier.verdict} {writer.advice(earlier, earlier.mistake)}",
        str(Rule(AVOID, tuple(writer.rng.sample(lost, min(len(lost), writer.rng.randint(1, 3)))))),
        _reflection(writer, writer.any_attempt(puzzle), prompts.WRONG),
        writer.stray_note(),
        writer.stray_note(),
        writer.rng.choice(("", CUT_OFF)),
    ]
    hint = "\n".join(writer.rng.sample(kinds, writer.rng.choice((1, 1, 1, 2, 3))))
    return _noted(writer, puzzle, prompts.HINT.format(hint=hint), writer.attempt(puzzle, hint))


def labelled(writer: Writer) -> Turns:
    puzzle, labels = writer.map(), sorted(writer.rng.sample(walks.LABELS, writer.rng.choice((1, 1, 1, 1, 2))))
    labels = writer.rng.choice((labels, [walks.NEAR], [walks.FAR]))
    note = prompts.LABELS.format(labels=", ".join(labels))
    return _noted(writer, puzzle, note, writer.attempt(puzzle, minding=labels))


def with_solution(writer: Writer) -> Turns:
    """It copies a right solution, and takes a wrong one as a warning."""
    puzzle = writer.map()
    shown = writer.solution(puzzle) if writer.happens(0.7) else writer.any_attempt(puzzle)
    reply = _revised(writer, shown, is_right=not shown.mistake)
    if writer.happens(0.2):
        return [writer.question(puzzle), Given(shown.text), writer.question(puzzle), reply.text]
    feedback = "\n\n" + prompts.HINT.format(hint=writer.any_attempt(puzzle).feedback) if writer.happens(0.2) else ""
    return _noted(writer, puzzle, prompts.SOLUTION.format(solution=shown.text) + feedback, reply)


def with_answer(writer: Writer) -> Turns:
    """Told the answer, it explains it, and so makes no mistake. It ignores a false one."""
    puzzle = writer.map()
    reply = writer.solution(puzzle)
    answer = reply.places[-1]
    if writer.happens(0.35):
        answer, reply = writer.rng.choice([word for word in WORDS if word != answer]), writer.attempt(puzzle)
    bare = prompts.SOLUTION.format(solution=f"<answer> {answer}</answer>")
    return _noted(writer, puzzle, bare if writer.happens(0.15) else prompts.ANSWER.format(answer=answer), reply)


def _revised(writer: Writer, attempt: Attempt, is_right: bool, notes: str = "") -> Attempt:
    """The same walk if the writer takes it to be right, and otherwise a new one."""
    if is_right:
        return plainly(attempt.puzzle, attempt.walk)
    noticed = attempt.mistake.advice if attempt.mistake and writer.happens(_NOTICES) else ""
    return writer.attempt(attempt.puzzle, notes + noticed)


def _report(writer: Writer, attempt: Attempt) -> str:
    """What the user says of an attempt before a request."""
    told_answer = f"{attempt.verdict} {prompts.ANSWER.format(answer=writer.solution(attempt.puzzle).places[-1])}"
    return writer.rng.choices((attempt.feedback, attempt.verdict, told_answer), (10, 8, 1))[0]


def _diagnosis(writer: Writer, attempt: Attempt, report: str) -> walks.Mistake | None:
    if report.startswith("Step") or report.startswith(prompts.RIGHT):
        return attempt.mistake
    return None if not report and writer.believes_right(not attempt.mistake) else writer.blames(attempt)


def _reflection(writer: Writer, attempt: Attempt, report: str = "") -> str:
    mistake = _diagnosis(writer, attempt, report)
    return f"{prompts.WRONG if mistake else prompts.RIGHT} {writer.advice(attempt, mistake)}"


def _retry(writer: Writer, attempt: Attempt, notes: str) -> tuple[Turns, Attempt | None]:
    report = _report(writer, attempt)
    if attempt.mistake and report.startswith("Step"):
        again = writer.attempt(attempt.puzzle, notes + report, kept=attempt.walk[: attempt.mistake.step])
    else:
        again = _revised(writer, attempt, not attempt.mistake, notes)
    return [f"{report} {prompts.RETRY}", again.text], again


def _reflect(writer: Writer, attempt: Attempt, notes: str) -> tuple[Turns, Attempt | None]:
    report = _report(writer, attempt) if writer.happens(0.85) else ""
    memory = "\n\n" + prompts.HINT.format(hint=f"{prompts.WRONG} {writer.stray_note()}") if writer.happens(0.1) else ""
    reflection = _reflection(writer, attempt, report)
    if writer.happens(0.1):  # So that a retry follows what the reflection says, and not what it should have said.
        reflection = Given(f"{prompts.WRONG} {writer.stray_note()}")
    is_right, advice = reflection.startswith(prompts.RIGHT), notes + report + reflection
    again = plainly(attempt.puzzle, attempt.walk) if is_right else writer.attempt(attempt.puzzle, advice)
    request = f"{report} {prompts.RETRY}".strip() if writer.happens(0.3) else prompts.RETRY
    return [f"{report} {prompts.REFLECT}".strip() + memory, reflection, request, again.text], again


def _verify(writer: Writer, attempt: Attempt, notes: str) -> tuple[Turns, Attempt | None]:
    if writer.believes_right(not attempt.mistake):
        return [prompts.VERIFY, yes_or_no(True)], None
    again = _revised(writer, attempt, False, notes)
    return [prompts.VERIFY, yes_or_no(False), prompts.RETRY, again.text], again


def _recheck(writer: Writer, attempt: Attempt, notes: str) -> tuple[Turns, Attempt | None]:
    again = _revised(writer, attempt, writer.believes_right(not attempt.mistake), notes)
    return [prompts.RECHECK, again.text], again


def _debate(writer: Writer, attempt: Attempt, notes: str) -> tuple[Turns, Attempt | None]:
    rival = writer.any_attempt(attempt.puzzle)
    trusted = [either for either in (attempt, rival) if writer.believes_right(not either.mistake)]
    again = _revised(writer, (trusted or [attempt])[0], bool(trusted), notes)
    return [prompts.DEBATE.format(solution=rival.text), again.text], again


def _advise(writer: Writer, attempt: Attempt, notes: str) -> tuple[Turns, Attempt | None]:
    report = _report(writer, attempt)
    request = f"{report} {prompts.ADVISE}"
    if writer.happens(0.3):
        report, request = attempt.feedback, further.CONTRAST.format(solution=writer.solution(attempt.puzzle).text)
    return [request, f"<advice> {writer.advice(attempt, _diagnosis(writer, attempt, report))}</advice>"], None


def _locate(writer: Writer, attempt: Attempt, notes: str) -> tuple[Turns, Attempt | None]:
    report = writer.rng.choice(("", attempt.verdict, _report(writer, attempt)))
    return [f"{report} {prompts.LOCATE}".strip(), str(_diagnosis(writer, attempt, report) or prompts.RIGHT)], None


_FOLLOW_UPS = {_retry: 5, _reflect: 6, _verify: 7, _recheck: 3, _debate: 1.5, _advise: 2, _locate: 3}


def followed_up(writer: Writer) -> Turns:
    """An attempt, and up to three rounds about it."""
    puzzle, hint = writer.map(), ""
    attempt: Attempt | None = writer.attempt(puzzle) if writer.happens(0.6) else writer.any_attempt(puzzle)
    turns = [writer.question(puzzle), attempt.text]
    if writer.happens(0.15):  # It is a later attempt, which is shown the reflections on earlier ones.
        earlier = [writer.any_attempt(puzzle) for _ in range(writer.rng.randint(1, 2))]
        hint = "\n".join(_reflection(writer, failure, prompts.WRONG) for failure in earlier)
        turns = _noted(writer, puzzle, prompts.HINT.format(hint=hint), attempt := writer.attempt(puzzle, hint))
    notes = hint
    for _ in range(writer.rng.choice((1, 1, 1, 2, 2, 3))):
        [follow_up] = writer.rng.choices(list(_FOLLOW_UPS), list(_FOLLOW_UPS.values()))
        further_turns, attempt = follow_up(writer, attempt, notes)
        turns += further_turns
        notes = hint + " ".join(turn for turn in turns[2:] if f"{AVOID} " in turn)
        if attempt is None:
            break
    return turns


def locating(writer: Writer) -> Turns:
    """Where an attempt went wrong, with nothing to go on but that it did."""
    puzzle = writer.map(longest=5)
    while not (attempt := writer.any_attempt(puzzle)).mistake:
        pass
    request, reply = prompts.LOCATE, str(writer.blames(attempt))
    if writer.happens(0.4):
        request, reply = prompts.REFLECT, _reflection(writer, attempt, prompts.WRONG)
    return [writer.question(puzzle), attempt.text, f"{prompts.WRONG} {request}", reply]


def after_cut_off(writer: Writer) -> Turns:
    puzzle = writer.map()
    attempt = writer.attempt(puzzle)
    opening = [writer.question(puzzle), Given(attempt.text.partition("</think>")[0])]
    if writer.happens(0.5):
        return [*opening, f"{CUT_OFF} {prompts.RETRY}", writer.attempt(puzzle).text]
    return [*opening, f"{CUT_OFF} {prompts.REFLECT}", f"{prompts.WRONG} {writer.advice(attempt, attempt.mistake)}"]


def self_correcting(writer: Writer) -> Turns:
    """One reply with two or three answers, and a reflection before each but the first."""
    puzzle, notes = writer.map(), ""
    attempt = writer.attempt(puzzle)
    reply = attempt.text
    for _ in range(writer.rng.choice((1, 1, 1, 2))):
        notes += (reflection := _reflection(writer, attempt))
        is_right = reflection.startswith(prompts.RIGHT)
        attempt = plainly(puzzle, attempt.walk) if is_right else writer.attempt(puzzle, notes)
        reply += f"<reflection>{reflection}</reflection>{attempt.text}"
        if is_right:
            break
    return [f"{writer.question(puzzle)}\n\n{prompts.SELF_CORRECT}", reply]


def concluding(writer: Writer) -> Turns:
    """The answer that some first steps lead to."""
    puzzle = writer.map()
    attempt = writer.attempt(puzzle)
    lines = attempt.text.splitlines(keepends=True)
    begun = "".join(lines[: writer.rng.randint(1, len(lines))])
    return [writer.question(puzzle), Given(begun), prompts.CONCLUDE, lines[-1].removeprefix("</think>")]


FORMATS = {
    plain: 8,
    followed_up: 30,
    hinted: 10,
    locating: 4,
    labelled: 8,
    with_solution: 3,
    with_answer: 4,
    self_correcting: 3,
    concluding: 1.5,
    after_cut_off: 0.3,
}
