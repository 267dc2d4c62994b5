"""Conversations in which the writer judges another's reply, or writes a rubric or a note."""

from writer import Attempt, Given, Turns, Writer, believed, yes_or_no

from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import lists, rules, walks
from jaxreflect.tasks.puzzles import prompts as further
from jaxreflect.tasks.puzzles.rules import AVOID, USE, Rule

_TOP_SCORE = 9


def _shown(writer: Writer, attempt: Attempt) -> str:
    return further.SHOWN.format(problem=writer.question(attempt.puzzle), solution=attempt.text)


def judged(writer: Writer) -> Turns:
    """A verdict, a score, or a check of each step, as a turn after the reply or in a request of its own."""
    attempt = writer.any_attempt(writer.map())
    if writer.happens(0.2):
        return _judged_early(writer, attempt)
    mistake = None if writer.believes_right(not attempt.mistake) else writer.blames(attempt)
    if not attempt.mistake and writer.happens(0.1):  # The walk is right, and the answer is not its end.
        answer = writer.rng.choice([place for place in attempt.puzzle.exits if place != attempt.places[-1]])
        attempt = attempt._replace(text=Given(walks.written(attempt.walk, answer)))
        mistake = walks.Mistake(len(attempt.walk), walks.ENDING)
    sound = mistake.step if mistake else len(attempt.walk)
    marks = " ".join(yes_or_no(step < sound) for step in range(len(attempt.walk)))
    request, reply = writer.rng.choice(
        [
            (prompts.VERIFY, yes_or_no(not mistake)),
            (further.SCORE, f" {_TOP_SCORE * sound // (attempt.puzzle.moves + 1) if mistake else _TOP_SCORE}"),
            (further.CHECK_STEPS, f"{marks} {prompts.WRONG if mistake else prompts.RIGHT}"),
        ]
    )
    if request != prompts.VERIFY and writer.happens(0.4):
        return [writer.question(attempt.puzzle), attempt.text, request, reply]
    return [_shown(writer, attempt) + request, reply]


def _judged_early(writer: Writer, attempt: Attempt) -> Turns:
    """Only the first steps are shown, so a dead end has to be foreseen."""
    count = writer.rng.randint(1, len(attempt.walk))
    begun = walks.written(attempt.walk[:count], "").partition("</think>")[0]
    sound = count if writer.skims() else min(_sound_steps(attempt), count)
    opening = _shown(writer, attempt._replace(text=begun))
    if writer.happens(0.5):
        return [opening + further.SCORE, f" {_TOP_SCORE * (sound == count)}"]
    marks = " ".join(yes_or_no(step < sound) for step in range(count))
    return [opening + further.CHECK_STEPS, f"{marks} {prompts.RIGHT if sound == count else prompts.WRONG}"]


def _sound_steps(attempt: Attempt) -> int:
    return attempt.mistake.step if attempt.mistake else attempt.puzzle.moves + 1


def comparing(writer: Writer) -> Turns:
    """The better of two replies goes wrong later, or never."""
    puzzle = writer.map(longest=5)
    while _sound_steps(first := writer.any_attempt(puzzle)) == _sound_steps(second := writer.any_attempt(puzzle)):
        pass
    prefers_first = writer.happens(0.5) if writer.skims() else _sound_steps(first) > _sound_steps(second)
    request = further.COMPARE.format(problem=writer.question(puzzle), first=first.text, second=second.text)
    return [request, "A" if prefers_first else "B"]


def forecasting(writer: Writer) -> Turns:
    puzzle = writer.map()
    right = sum(not writer.attempt(puzzle).mistake for _ in range(_TOP_SCORE))
    return [further.FORECAST.format(problem=writer.question(puzzle)), f" {right}"]


def annotating(writer: Writer) -> Turns:
    puzzle = writer.map(longest=5)
    attempt, reference = writer.any_attempt(puzzle), writer.solution(puzzle)
    lines = attempt.text.split("\n")
    step, label = attempt.mistake[:2] if attempt.mistake else puzzle.by_difficulty(attempt.walk)[0]
    # A step is the last line before the next one that does not begin with "wait".
    starts = [number for number, line in enumerate(lines, 1) if not line.startswith(" wait")] + [len(lines) + 1]
    request = prompts.ANNOTATE.format(
        problem=writer.question(puzzle),
        reference=reference.text,
        verdict="wrong" if attempt.mistake else "right",
        segments="\n".join(f"{number}. {line.strip()}" for number, line in enumerate(lines, 1)),
    )
    return [request, f"{starts[step + 2] - 1}: {label}"]


def _asked_of_rules(writer: Writer, opening: str, asked: list[Rule], sequence: list[str]) -> Turns:
    turns = []
    for rule in asked:
        turns += [further.FOLLOWS.format(rule=rule), yes_or_no(writer.believes_right(rule.holds(sequence)))]
    return [opening + turns[0], *turns[1:]]


def walk_rubric(writer: Writer) -> Turns:
    """Writes a rubric from a solution, or holds a reply to the items of one."""
    puzzle = writer.map(longest=5)
    solution, attempt = writer.solution(puzzle), writer.any_attempt(puzzle)
    rubric = puzzle.rubric(solution.walk)
    if writer.happens(0.35):
        return [_shown(writer, solution) + further.WRITE_RUBRIC, rules.written(rubric)]
    return _asked_of_rules(writer, _shown(writer, attempt), writer.rng.sample(rubric, 3), attempt.places)


def list_judged(writer: Writer) -> Turns:
    listing, solution = writer.listing()
    reply = writer.rng.choice((solution, writer.list_for(listing._replace(rules=listing.rules[1:]))))
    reply = writer.rng.sample(listing.words, listing.length) if writer.happens(0.3) else reply
    shown = further.SHOWN.format(problem=listing.question(), solution=lists.written(reply))
    met = [writer.believes_right(rule.holds(reply)) for rule in listing.rules]
    if writer.happens(0.65) or not met:
        asked = [*listing.rules, *lists.rules_met_by(reply, listing.words, writer.rng)[:1]]
        return _asked_of_rules(writer, shown, writer.rng.sample(asked, len(asked)), reply)
    return writer.rng.choice(
        [
            [shown + prompts.VERIFY, yes_or_no(all(met))],
            [shown + further.SCORE, f" {_TOP_SCORE * sum(met) // len(met)}"],
            [f"{listing.question()}\n\n{further.WRITE_RUBRIC}", rules.written(listing.rules)],
        ]
    )


def listing(writer: Writer) -> Turns:
    request, _ = writer.listing()
    reply = writer.list_for(request)
    turns = [request.question(), lists.written(reply)]
    if complaint := request.complaint(reply):
        again = lists.written(writer.list_for(request, complaint))
        if writer.happens(0.3):
            return [f"{request.question()}\n\n{prompts.HINT.format(hint=complaint)}", again]
        turns += [f"{complaint} {prompts.RETRY}", again]
    return turns


def writing_a_hint(writer: Writer) -> Turns:
    solution, level = writer.solution(writer.map()), writer.rng.randint(1, 3)
    if writer.happens(0.3):
        guess = writer.attempt(solution.puzzle)
        request = further.GUESS_HINT.format(problem=writer.question(solution.puzzle))
        return [request, str(Rule(USE, tuple(guess.places[:1])))]
    request = prompts.WRITE_HINT.format(problem=writer.question(solution.puzzle), solution=solution.text, level=level)
    return [request, solution.puzzle.hint(solution.walk, level)]


def vetting(writer: Writer) -> Turns:
    """A note about one place, which is true if some right walk obeys it."""
    puzzle = writer.map(longest=5)
    note = Rule(writer.rng.choice((USE, AVOID)), (writer.rng.choice([road.destination for road in puzzle.roads]),))
    is_true = any(note.holds(writer.solution(puzzle).places) for _ in range(12))
    request = further.VET.format(problem=writer.question(puzzle), note=note)
    return [request, yes_or_no(writer.believes_right(is_true))]


def _merged(notes: str) -> str:
    use, avoid = believed(notes)
    return rules.written([Rule(USE, tuple(use)), Rule(AVOID, tuple(avoid))])


def updating(writer: Writer) -> Turns:
    """A carried note takes in what an attempt has shown."""
    puzzle, notes = writer.map(longest=5), _merged(writer.stray_note() + writer.stray_note())
    attempt = writer.attempt(puzzle, notes)
    opening = f"{writer.question(puzzle)}\n\n{prompts.HINT.format(hint=notes)}"
    request = further.UPDATE.format(feedback=attempt.feedback)
    return [opening, attempt.text, request, _merged(notes + attempt.feedback)]


def merging(writer: Writer) -> Turns:
    notes = [writer.stray_note() for _ in range(writer.rng.randint(1, 4))]
    repeated = Rule(writer.rng.choice((USE, AVOID)), rules.read(writer.rng.choice(notes))[0].words)
    text = "\n".join([*notes, str(repeated)] if writer.happens(0.5) else notes)
    return [further.MERGE.format(notes=text), _merged(text)]


def from_a_solution(writer: Writer) -> Turns:
    """Fills a gap in a solution, or sorts its lines."""
    solution = writer.solution(writer.map(longest=5))
    lines, step = [str(road) for road in solution.walk], writer.rng.randrange(len(solution.walk) - 1)
    if writer.happens(0.5):
        gapped = solution.text.replace(f">{solution.places[step]}\n {solution.places[step]}>", ">?\n ?>")
        request = further.FILL.format(problem=writer.question(solution.puzzle), solution=gapped)
        return [request, lists.written([solution.places[step]])]
    shuffled = walks.written(writer.rng.sample(lines, len(lines)), solution.places[-1])
    return [further.SORT.format(problem=writer.question(solution.puzzle), solution=shuffled), solution.text]


FORMATS = {
    listing: 10,
    judged: 6,
    list_judged: 6,
    comparing: 2,
    annotating: 1,
    walk_rubric: 1.5,
    writing_a_hint: 1.5,
    forecasting: 0.6,
    merging: 1,
    updating: 0.8,
    vetting: 1,
    from_a_solution: 1,
}
