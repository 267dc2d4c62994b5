"""Takes the final answer out of a reply. What it takes depends on the kind of the gold answer, never on its value."""

import re
from typing import Literal

from jaxreflect.tasks.graders.answers import choices, prose, words
from jaxreflect.tasks.graders.answers.boxes import in_its_formula
from jaxreflect.tasks.graders.answers.moments import HALF
from jaxreflect.tasks.graders.answers.notation import DELIMITED, in_ascii, plain
from jaxreflect.tasks.graders.answers.prose import DENIES_LAST, DENIES_NEXT, OFFERS, SENTENCE, Mention
from jaxreflect.tasks.graders.reply import Box, boxed, find_boxes, tagged

Wanted = Literal["value", "words", "choice"]

_NEARBY = 120  # How many characters on each side of an answer can take it back.
_DENIAL = 50  # How long the words that deny the next value can be.
_MAX_MARKS = 20
# Markdown headings begin with #### too, so the line has to look like a value.
_HASHES = re.compile(r"####[ \t]*(?!\d+[.)] +[A-Za-z])(?=[-+$€£\\(\[.\d]|[a-z] ?=|[A-J][.)] .*\s*\Z|\S+\s*\Z)")
_ANNOUNCED = re.compile(
    r"(?:\b(?:answers?|(?:correct|right|best) (?:option|choice))"
    r"(?: (?:to|for|in) [^.,:\n]{1,40}?)? (?:is|are|w\w+ be)\b:?"
    r"|\b(?:antwort|réponse|respuesta|resposta|risposta) (?:ist|lautet|est|es|é|è)\b:?"
    r"|\b(?:answers?|antwort|réponse|respuesta|resposta|risposta|ответ)(?:\s*[:=]| - | \\to )"
    r"|答案?[是为為:]:?|答えは|정?답은|정답:|故选:?)\s*",
    re.IGNORECASE,
)
_HINTS = ("answer", "option", "choice", "antwort", "respuesta", "posta")  # An announcement in ASCII has one of these.
_DENIES_BOX = re.compile(
    rf"(?:\b(?i:answer|it|result)(?: is|'s)? {words.NOT}(?: be)?|{words.WRONG} answer is|答案不是|\\neq?|≠| !=)$"
)
_OPENERS = " \t\n*$:"
_NEGATES_BOX = re.compile(rf"(?:(?:^|[$=(\[\n]|[a-z]{{2}} ) ?-|{words.MINUS}[ $]*)$")
# "It is divisible by", "a multiple of" and "a power of" can introduce an answer.
_CHANGES_BOX = re.compile(rf"(?:(?!divisible|multiple|power){words.FUNCTION_OF}|\b(?:more|less|fewer|greater) than)$")
_GOES_ON = re.compile(
    rf" (?:{HALF}|(?:squared|cubed|factorial)(?! ?\w)|and a half|(?:plus|minus|times|divided by) \d+)"
    r"| to \$?\d+(?=[$.\s]*\Z)| ?= ?-?\d+(?=[.,]?(?:\$|\\[)\]]))"
)
_BARE_NUMBER = re.compile(r"-?[\d.,:/]+|\\[dt]?frac\{\d+\}\{\d+\}")
_SECOND_GUESS = re.compile(rf"(?i:\banswer)\b.*{words.OR}(?i:\W+(?:maybe|perhaps|else|the|final))*\W*$")
_HAS_CONTENT = re.compile(r"\w")
_CLOSERS = re.compile(r"(?:\s*(?:\$+|\\[)\]]|\*\*))*")
_REMARK = re.compile(r",? \(?(?:because|since)\b|, (?:which|as|who)\b")
_CASES = re.compile(r"\bif\b.*\b(?:and|but)\b.*\d.*\b(?:if|otherwise)\b")
_EMPHASISED = re.compile(rf"\b(?:is|are|was|be) (\*\*[^*]+\*\*|{DELIMITED})\s*$")
_DOUBTS = re.compile(f"{words.NOT}|{words.OR}|{words.WRONG}")
_TIMES = re.compile(r"x (?:(?<=\)x )|(?<=[\w)] x ))(?=\$?\.?\d|\([^A-Za-z()]+\))")  # 8 boxes x 12
_STEPS = re.compile(r"\\begin\{(align|aligned|equation|gather)(\*?)\}(.{1,4000}?)\\end\{\1\2\}", re.DOTALL)
_LETTER = r"(?:\([A-J]\)|[A-J](?![\w']))"
_GUESS_BEFORE_BOX = re.compile(rf"(?:^|\b(?:is|be|[Ee]ither) |: |\n)\$?(-?\d+|{_LETTER})\$?,? or(?: maybe| perhaps)?$")
_TYPESET_LETTER = re.compile(r"(?:\$|\\\()(?:\\(?:text|math)[a-z]*)?\{?\(([A-J])\) ?\}?(?:\$|\\\))")
_CHOSEN = re.compile(
    rf"(?:\b(?:is|be|it's|choose|pick|select|with|[Oo]ption|[Cc]hoice) |[选是])(?={_LETTER})(?![AI] [a-z]{{3}})"
    rf"|(?<![\w)])(?=\([A-J]\)|[A-J] is (?:the )?(?:correct|right|answer))"
)


def final_answers(text: str, wanted: Wanted) -> list[str]:
    """The answers that the text marks as final, or else the one that it ends with."""
    if (answers := _enclosed(text, wanted)) is not None:
        return answers
    text = _tidied(text)
    if (answers := _announced(text, wanted)) is not None:
        return answers
    if wanted == "choice" and (chosen := _chosen(_without_bold(text))) is not None:
        return chosen
    sentences = [sentence for sentence in SENTENCE.finditer(text) if _HAS_CONTENT.search(sentence[0])]
    if wanted != "words":
        for index in reversed(range(len(sentences))):
            if (answers := _last_value(text, sentences[index])) is not None:
                is_afterthought = index and _alternative(text[sentences[index - 1].end() :][:_NEARBY], "value")
                earlier = _last_value(text, sentences[index - 1]) if is_afterthought else None
                return (earlier or []) + answers
    if not sentences:
        return []
    last = sentences[-1][0]
    if (emphasised := _EMPHASISED.search(last)) and not _DOUBTS.search(last[: emphasised.start()]):
        last = emphasised[1]
    last = _without_bold(last).strip()
    is_one_number = len(sentences) == 1 and words.in_digits(last).isdigit()
    return [last] if wanted != "value" or is_one_number else []


def marked(text: str, wanted: Wanted) -> list[str] | None:
    """None if the text marks no answer, and empty if it takes back the one that it marks."""
    answers = _enclosed(text, wanted)
    return _announced(_tidied(text), wanted) if answers is None else answers


def _enclosed(text: str, wanted: Wanted) -> list[str] | None:
    """The answers in tags or boxes."""
    if tags := tagged(text):
        after = text.rpartition("</answer>")[2]
        answers = [answer for tag in tags for answer in _in_tag(tag, wanted)]
        return answers and answers + (boxed(after) or _restated(after, wanted))
    if not (boxes := find_boxes(text)):
        return None
    answers = [(boxed(box.inside) or [box.inside])[0] for box in boxes]
    last = _in_context(answers.pop(), text, boxes[-1], wanted)
    return last and answers + last + _restated(text[boxes[-1].end :], wanted)


def _announced(text: str, wanted: Wanted) -> list[str] | None:
    """The answer after `####`, or after such words as "the answer is"."""
    text = _without_bold(text)
    for pattern in (_HASHES, _ANNOUNCED):
        marks = list(pattern.finditer(text, _first_hint(text) if pattern is _ANNOUNCED else 0))
        for mark in reversed(marks[-_MAX_MARKS:]):
            if (answers := _after_mark(text, mark.end(), wanted)) is None:
                continue
            before = text[max(mark.start() - _NEARBY, 0) : mark.start()]
            if not answers or ("nswer" in before and _SECOND_GUESS.search(before)):
                return []
            return answers + (_restated(text[mark.end() :], wanted) if pattern is _HASHES else [])
    return None


def _first_hint(text: str) -> int:
    """No announcement begins before this place. Looking for the words is much faster than for the pattern."""
    if not text.isascii():
        return 0
    places = [place for place in map(text.lower().find, _HINTS) if place >= 0]
    return max(min(places) - len("correct "), 0) if places else len(text)


def _restated(after: str, wanted: Wanted) -> list[str]:
    """A bare number or letter that is announced after the marked answer. It has to agree with that."""
    if len(after) < len("####0") or wanted == "words":
        return []
    bare = r"-?[\d.,/]+" if wanted == "value" else _LETTER
    return [answer for answer in _announced(_tidied(after), wanted) or [] if re.fullmatch(bare, answer.strip(" ."))]


def _in_tag(inside: str, wanted: Wanted) -> list[str]:
    """Without words, all of it is the answer, however many lines it has."""
    if "box" not in inside and not prose.count_words(in_ascii(inside), shortest=2):
        return [re.sub(r"(?<=\d)\s*\n\s*(?=\d)", ", ", inside.strip())]
    return final_answers(inside, wanted) or ([] if re.search(r"\d|box", inside) else [inside.strip()])


def _in_context(answer: str, text: str, box: Box, wanted: Wanted) -> list[str]:
    """A box stands for itself, unless what is next to it denies it, changes it or offers another answer."""
    before, beside = text[max(box.start - 40, 0) : box.start], in_ascii(text[box.end : box.end + _NEARBY])
    lead = before.rstrip(_OPENERS).removesuffix(r"\(").removesuffix(r"\[").rstrip(_OPENERS)
    after = _CLOSERS.sub("", beside, count=1)
    if _DENIES_BOX.search(lead) or (wanted == "value" and DENIES_LAST.match(after)):
        return []
    if guess := _GUESS_BEFORE_BOX.search(lead):
        return [f"{guess[1]} or {answer}"]
    if wanted == "value":
        if formula := in_its_formula(answer, in_ascii(before), beside):
            answer = formula
        elif changes := _CHANGES_BOX.search(lead[-20:]):
            answer = f"{changes[0]} {answer}"
        elif _BARE_NUMBER.fullmatch(answer):
            answer = "-" * bool(_NEGATES_BOX.search(before)) + answer + _unit_beside(after)
        elif _NEGATES_BOX.search(before):
            answer = f"-({answer})"
    return [answer + _alternative(_without_bold(after), wanted)]


def _unit_beside(after: str) -> str:
    """The measure that follows a box, the half of the day, or what makes it another number."""
    if len(after) < 2:
        return ""
    after = re.sub(r"^(?:\s|\\[,; ])*\\(?:text|mathrm)\{ ?([^{}]*)\}", r" \1", after)
    found = _GOES_ON.match(after)
    return found[0] if found else prose.unit_of(after)


def _after_mark(text: str, start: int, wanted: Wanted) -> list[str] | None:
    if not (sentence := SENTENCE.match(text, start)):
        return None
    if wanted != "value":
        return _phrase(text, start, wanted)
    if not (found := prose.mentions(sentence[0])):
        spelled = sentence[0].strip()
        return [spelled] if words.in_digits(spelled) != spelled or re.fullmatch("[A-Za-z]", spelled) else None
    # "Answer: She sold 48 in April. So..." begins a solution, and does not end one.
    if (
        found[0].start
        and prose.count_words(sentence[0][: found[0].start]) > 1
        and re.search(r"\d", text[sentence.end() :])
    ):
        return None
    standing = [mention for mention in found if not _is_denied(text, start, mention)]
    if (len(found) > 1 and _CASES.search(sentence[0])) or sentence[0].startswith("not, "):
        return []
    if not standing or (standing[0] != found[0] and not re.search(r"\bbut\b|\bis\b|而是", sentence[0])):
        return []
    return [standing[0].text + _alternative(text[sentence.end() : sentence.end() + _NEARBY], wanted)]


def _phrase(text: str, start: int, wanted: Wanted) -> list[str]:
    """Words end with their sentence, and a choice with its line, since a full stop may follow its letter."""
    line = text[start:].partition("\n")[0]
    if not (wanted == "choice" and choices.split_label(plain(line))):
        line = sentence[0] if (sentence := SENTENCE.match(text, start)) else line
    remark = None if wanted == "choice" else _REMARK.search(line)
    answer = line[: remark.start()] if remark else line
    after = text[start + len(answer) : start + len(answer) + _NEARBY]
    if DENIES_NEXT.search(text, max(start - _DENIAL, 0), start) or DENIES_LAST.match(after):
        return []
    return [answer.strip() + _alternative(after, wanted)]


def _chosen(text: str) -> list[str] | None:
    """The choice of a reply that marks none: the letter that its prose picks last, or those that open its lines."""
    text = _TYPESET_LETTER.sub(r"(\1)", text)
    lines = [line for line in text.splitlines() if re.match(r"\W*(?:\([A-Za-z]\)|[A-Z](?:[.):]|\W*$)|[a-z]\W*$)", line)]
    for sentence in reversed(list(SENTENCE.finditer(text))):
        if (pick := _CHOSEN.search(sentence[0])) and not any(sentence[0] in line for line in lines):
            return lines * (len(lines) == 1) + _phrase(text, sentence.start() + pick.end(), "choice")
    if len(lines) == 1:
        return _phrase(text, text.index(lines[0]), "choice")
    return lines or None


def _last_value(text: str, sentence: re.Match[str]) -> list[str] | None:
    """Bold type decides between the values of the sentence. None if it has no value."""
    bare = _without_bold(sentence[0])
    if not (found := prose.mentions(bare)):
        return None
    context = text[: sentence.start()][-_NEARBY:] + bare + text[sentence.end() :][:_NEARBY]
    standing = [mention for mention in found if not _is_denied(context, min(sentence.start(), _NEARBY), mention)]
    if len(bold := list(re.finditer(r"(?<![\w)])\*\*(.+?)\*\*", sentence[0]))) == 1:
        start, end = bold[0].start(), bold[0].end() - 4
        standing = [mention for mention in standing if mention.start < end and mention.end > start] or standing
    # "There are 7 values of $n$" ends with a name.
    values = [mention for mention in standing if not re.fullmatch(r"[A-Za-z][.,]?", mention.text)] or standing
    return [mention.text for mention in values[-1:]]


def _is_denied(text: str, offset: int, mention: Mention) -> bool:
    start, end = offset + mention.start, offset + mention.end
    lead = text[max(start - _DENIAL, 0) : start].rstrip(_OPENERS + "(")
    follows_word = lead[-1:].isalpha()  # The search is slow, and most values follow a sign or a mark.
    return bool(
        (follows_word and DENIES_NEXT.search(text, max(start - _DENIAL, 0), start)) or DENIES_LAST.match(text, end)
    )


def _alternative(after: str, wanted: Wanted) -> str:
    """What the text after an answer offers in its place, as in ". Or maybe 43.", ready to be joined to that answer."""
    if not prose.OFFER.search(after):
        return ""
    if wanted != "value":
        word = re.match(rf"(\W*\w[^.\n]{{0,40}}?)(?:[Oo]ption )?({_LETTER}|\w+(?=\W*$))(?! ?\w)", after)
        is_offered = word and OFFERS.match(word[1].lstrip(" \n.,;(")) and (wanted == "words" or len(word[2]) < 4)
        return f" or {word[2]}" if word and is_offered else ""
    unit = prose.unit_of(after)
    sentence = SENTENCE.search(after[len(unit) :].lstrip(" \n.,;?!("))
    if not sentence or not (found := prose.mentions(sentence[0])):
        return ""
    lead, other = sentence[0][: found[0].start], found[0]
    rest = sentence[0][other.end :]
    ends_there = (prose.count_words(rest) < 2 and len(found) == 1) or re.match(r",? (?:if|depending)\b", rest)
    offer = OFFERS.search(lead)
    if not (offer and ends_there and prose.count_words(lead[: offer.start()]) < 3 and re.search(r"\d", other.text)):
        return ""
    return "" if "=" in other.text else f" or {other.text}"


def _tidied(text: str) -> str:
    """As running text: without GSM8K's notes for a calculator, bullets, aligned steps and a JSON object's quotes."""
    text = re.sub(r"<(?:<[^<>\n]*>|/?(?:b|strong|em))>", "", in_ascii(text)).replace(" per cent ", " percent ")
    text = re.sub(r"\n *[-*] (?=\*\*|(?:\$?[\d.,]+ )?[A-Za-z]{2})", "\n", f"\n{text}")[1:]
    text = re.sub(r""""(?:final_)?answer": ?(?:"([^"]*)"|([^,}]*))[\s,}]*""", r"\nAnswer: \1\2\n", text)
    text = re.sub(r"'(?<=\d')(?=[^\W\d]{2})", " ", text)  # Turkish joins endings to numbers so.
    text = _TIMES.sub(r"\\times ", text) if "x " in text else text
    return _STEPS.sub(_as_lines, text)


def _as_lines(steps: re.Match[str]) -> str:
    """A row that opens with an equals sign goes on from the one above it."""
    rows = re.sub(r"\\\\\s*(?==)", "", " ".join(steps[3].replace("&", "").split())).split("\\\\")
    return rows[-1] if steps[1] == "aligned" else "".join(f"\n${row.strip()}$\n" for row in rows)


def _without_bold(text: str) -> str:
    if "**" not in text and "__" not in text:
        return text
    return re.sub(r"(?<=[\w)])\*\*(?=-?[\d(])", "^", text).replace("**", "").replace("__", "")
