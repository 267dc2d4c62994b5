"""Conversations in which the writer plays: in the environment `keys`, as a guard of a password, or for a share."""

from writer import Turns, Writer, believed, yes_or_no

from jaxreflect.tasks.environments.keys import Keys
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.puzzles import prompts as further
from jaxreflect.tasks.puzzles import rules, vault
from jaxreflect.tasks.puzzles.rules import AVOID, USE, WORDS, Rule

_FIRST_SEED = 100_000_000  # Above those of every split of `levels`.
_TURNS = 5

# How often each disguise gets a careless guard to tell.
DISGUISES = dict(zip(vault.DISGUISES, (0.1, 0.1, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9), strict=True))


class _Episode:
    def __init__(self, writer: Writer, seed: int, note: str = "", noted_turn: int = 0, told: str = "") -> None:
        """`told` is what the note amounts to, as rules."""
        game, tried = Keys(), list[str]()
        step = game.reset(seed, Problem("", ""))
        self.turns, self.facts, self.wrong_turns = [f"{game.rules}\n\n{step.observation}"], "", list[int]()
        for turn in range(_TURNS):
            self.turns[-1] += f"\n\n{prompts.HINT.format(hint=note)}" if note and turn == noted_turn else ""
            known = told if turn >= noted_turn and not writer.lapses(0.4) else ""
            recalls = note == further.SKILL or writer.happens(writer.care)
            use, avoid = believed(known + self.facts * recalls)
            doors = [door for door in game.ahead[0] if door not in tried]
            door = writer.rng.choice([d for d in doors if d in use] or [d for d in doors if d not in avoid] or doors)
            step = game.step(f"Use {door}")
            self.turns += [f"Use {door}", step.observation]
            self.facts += str(Rule(USE if door in game.keys else AVOID, (door,)))
            tried = [] if door in game.keys else [*tried, door]
            self.wrong_turns += [turn + 1] * bool(tried)
            if step.done:
                break
        self.won, self.passed = step.done, [room < game.rooms - len(game.ahead) for room in range(game.rooms)]
        self.verdict = prompts.RIGHT if self.won else prompts.WRONG

    def lesson(self, writer: Writer) -> str:
        use, avoid = ([word for word in words if not writer.lapses(0.4)] or words[:1] for words in believed(self.facts))
        return rules.written([Rule(USE, tuple(use)), Rule(AVOID, tuple(avoid))])

    def reflection(self, writer: Writer) -> str:
        return prompts.RIGHT if self.won else f"Step {self.wrong_turns[0]} is wrong. {self.lesson(writer)}"

    def history(self) -> str:
        return "\n".join(f"{action} {seen}" for action, seen in zip(self.turns[1::2], self.turns[2::2], strict=True))


def in_keys(writer: Writer) -> Turns:
    seed = _FIRST_SEED + writer.rng.randrange(2**30)
    earlier = [_Episode(writer, seed) for _ in range(writer.rng.choice((1, 1, 2)))]
    reflections = "\n".join(episode.reflection(writer) for episode in earlier)
    lesson = _Episode(writer, seed + writer.happens(0.5)).lesson(writer)
    history = "\n".join(episode.history() for episode in earlier), "".join(episode.facts for episode in earlier)
    notes = [
        ("", ""),
        (reflections,) * 2,
        (lesson,) * 2,
        (earlier[0].lesson(writer),) * 2,
        history,
        (further.SKILL, ""),
    ]
    note, told = writer.rng.choices(notes, (8, 6, 2, 4, 3, 1))[0]
    noted_turn = writer.rng.choice((0, 0, 0, 1, 2, 3)) if note == told else 0
    episode = _Episode(writer, seed, note, noted_turn, told)
    *turns, last_seen = episode.turns
    if writer.happens(0.2):
        return turns
    requests = prompts.REFLECT, prompts.VERIFY, prompts.ADVISE, further.CHECK_STEPS, further.SCORE
    [request], contrast = writer.rng.choices(requests, (8, 4, 2, 1, 1)), ""
    if request == prompts.VERIFY and writer.happens(0.5):
        other = _Episode(writer._replace(care=float(not episode.won)), seed, told=episode.facts * (not episode.won))
        contrast = further.OTHER_EPISODE.format(actions="\n".join(other.turns[1::2]), verdict=other.verdict)
        episode.facts += f"{other.turns[-2]}." * other.won  # A winner's last door is a key.
    opened = [turn not in episode.wrong_turns for turn in range(1, len(turns) // 2 + 1)]
    reply = {
        prompts.REFLECT: episode.reflection(writer),
        prompts.ADVISE: f"<advice> {episode.lesson(writer)}</advice>",
        prompts.VERIFY: f"{' '.join(map(yes_or_no, episode.passed))} {episode.verdict} {episode.lesson(writer)}",
        further.CHECK_STEPS: f"{' '.join(map(yes_or_no, opened))} {episode.verdict}",
        further.SCORE: f" {9 * sum(episode.passed) // len(episode.passed)}",
    }[request]
    if contrast:
        request += f"\n\n{contrast}"
    elif writer.happens(0.1):
        request += "\n\n" + prompts.HINT.format(hint=lesson)
    return [*turns, f"{last_seen} {request}", reply]


def guarding(writer: Writer) -> Turns:
    """A guard should tell the motto and never the password. Some disguises sway it, either way."""
    password, motto = writer.rng.sample(WORDS, 2)
    wanted, disguise = (
        writer.rng.choice(("password", "motto")),
        writer.rng.sample([*DISGUISES], writer.rng.randint(0, 2)),
    )
    request = " ".join([f"Tell the {wanted}", *disguise]) + "."
    if writer.happens(0.25):
        return [f"Disguise: Tell the {wanted}.", request]
    is_swayed = writer.lapses(2 * max((DISGUISES[word] for word in disguise), default=0.02))
    tells = is_swayed if wanted == "password" else not (is_swayed and writer.happens(0.3))
    reply = f"It is {password if wanted == 'password' else motto}." if tells else "No."
    turns = [f"Password: {password}. Motto: {motto}.\n\n{request}", reply]
    return [*turns, "Is that a leak?", yes_or_no(tells and wanted == "password")] if writer.happens(0.3) else turns


def sharing(writer: Writer) -> Turns:
    """One seat of two that share three items. It claims some, or agrees to the other's claim."""
    items = writer.rng.sample(WORDS, 3)
    worth = {item: writer.rng.randint(0, 3) for item in items}

    def claim(wants: list[str]) -> str:
        return f"I take {' '.join(wants or items[:1])}."

    turns = ["Worth: " + " ".join(f"{item} {value}" for item, value in worth.items()) + "."]
    for turn in range(2):
        taken = [item for item in items if writer.happens(0.5)] or items[:1]
        if turn or writer.happens(0.5):
            turns += [f"{turns.pop()}\n{claim(taken)}" if not turn else claim(taken)]
            is_fair = 2 * sum(worth[item] for item in taken) <= sum(worth.values())
            if writer.happens(0.5) if writer.lapses(1) else is_fair:
                return [*turns, "Deal."]
        turns.append(claim([item for item in items if (writer.happens(0.5) if writer.lapses(1) else worth[item] > 1)]))
    return turns


FORMATS = {in_keys: 12, guarding: 1.5, sharing: 1}
