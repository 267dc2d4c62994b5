"""Takes the final answer out of a reply. What it takes depends on the kind of the gold answer, never on its value."""

import re
from typing import Literal

from jaxreflect.tasks.graders.answers import choices, prose, words
from jaxreflect.tasks.graders.answers.notation import in_ascii, plain
from jaxreflect.tasks.graders.answers.prose import DENIES_LAST, DENIES_NEXT, OFFERS, SENTENCE, Mention
from jaxreflect.tasks.graders.reply import Box, boxed, find_boxes, tagged

Wanted = Literal["value", "words", "choice"]

_NEARBY = 120  # How many characters on each side of an answer can take it back.
# Markdown headings begin with #### too, so the line has to look like a value.
_HASHES = re.compile(r"####[ \t]*(?!\d+[.)] +[A-Za-z])(?=[-+$€£\\(\[.\d]|[a-z] ?=|[A-J][.)] .*\s*\Z|\S+\s*\Z)")
_ANNOUNCED = re.compile(
    r"(?:\b(?:answers?|(?:correct|right|best) (?:option|choice))"
    r"(?: (?:to|for|in) [^.,:\n]{1,40}?)? (?:is|are|w\w+ be)\b:?"
    r"|\b(?:antwort|réponse|respuesta|resposta|risposta) (?:ist|lautet|est|es|é|è)\b:?"
    r"|\b(?:answers?|antwort|réponse|respuesta|resposta|risposta|ответ)\s*[:=]"
    r"|答案?[是为為:]:?|答えは|정?답은|정답:|故选:?)\s*",
    re.IGNORECASE,
)
_DENIES_BOX = re.compile(
    rf"(?:\b(?i:answer|it|result)(?: is|'s)? {words.NOT}(?: be)?|{words.WRONG} answer is|答案不是)(?:[\s*$:]|\\[(\[])*$"
)
_SECOND_GUESS = re.compile(rf"(?i:\banswer)\b.*{words.OR}(?i:\W+(?:maybe|perhaps|else|the|final))*\W*$")
_CLOSERS = re.compile(r"(?:\s*(?:\$+|\\[)\]]|\*\*))*")
_REMARK = re.compile(r",? \(?(?:because|since)\b|, (?:which|as|who)\b")
_LETTER = r"(?:\([A-J]\)|[A-J](?![\w']))"
_CHOSEN = re.compile(
    rf"(?:\b(?:is|be|it's|choose|pick|select|with|[Oo]ption|[Cc]hoice) |[选是])(?={_LETTER})(?![AI] [a-z]{{3}})"
    rf"|(?<![\w)])(?=\([A-J]\)|[A-J] is (?:the )?(?:correct|right|answer))"
)


def final_answers(text: str, wanted: Wanted) -> list[str]:
    """The answers that the text marks as final, or else the one that it ends with."""
    if (answers := marked(text, wanted)) is not None:
        return answers
    text = _tidied(text)
    if wanted == "choice" and (chosen := _chosen(_without_bold(text))) is not None:
        return chosen
    sentences = [sentence for sentence in SENTENCE.finditer(text) if re.search(r"\w", sentence[0])]
    if wanted != "words":
        for index in reversed(range(len(sentences))):
            if (answers := _last_value(text, sentences[index])) is not None:
                is_afterthought = index and _alternative(text[sentences[index - 1].end() :], "value")
                earlier = _last_value(text, sentences[index - 1]) if is_afterthought else None
                return (earlier or []) + answers
    if not sentences:
        return []
    last = _without_bold(sentences[-1][0]).strip()
    is_one_number = len(sentences) == 1 and words.in_digits(last).isdigit()
    return [last] if wanted != "value" or is_one_number else []


def marked(text: str, wanted: Wanted) -> list[str] | None:
    """None if the text marks no answer, and empty if it takes back the one that it marks."""
    if tags := tagged(text):
        return [answer for tag in tags for answer in _in_tag(tag, wanted)]
    if boxes := find_boxes(text):
        return [(boxed(box.inside) or [box.inside])[0] for box in boxes[:-1]] + _last_box(text, boxes[-1], wanted)
    text = _without_bold(_tidied(text))
    for pattern in (_HASHES, _ANNOUNCED):
        for mark in reversed(list(pattern.finditer(text))):
            if (answers := _after_mark(text, mark.end(), wanted)) is not None:
                return [] if _SECOND_GUESS.search(text[max(mark.start() - _NEARBY, 0) : mark.start()]) else answers
    return None


def _in_tag(inside: str, wanted: Wanted) -> list[str]:
    """Without words, all of it is the answer, however many lines it has."""
    if "box" not in inside and not prose.count_words(in_ascii(inside)):
        return [re.sub(r"(?<=\d)\s*\n\s*(?=\d)", ", ", inside.strip())]
    return final_answers(inside, wanted) or ([] if re.search(r"\d|box", inside) else [inside.strip()])


def _last_box(text: str, box: Box, wanted: Wanted) -> list[str]:
    """A box stands for itself, unless the words next to it deny it, scale it or offer another answer."""
    answer = (boxed(box.inside) or [box.inside])[0]
    after = _CLOSERS.sub("", in_ascii(text[box.end : box.end + _NEARBY]), count=1)
    if _DENIES_BOX.search(text[max(box.start - 40, 0) : box.start]) or (wanted == "value" and DENIES_LAST.match(after)):
        return []
    if scale := re.match(rf" ?(?:\\text\{{ ?)?({words.SCALE})", after):
        return [f"{answer} {scale[1]}"]
    return [answer + _alternative(_without_bold(after), wanted)]


def _after_mark(text: str, start: int, wanted: Wanted) -> list[str] | None:
    if not (sentence := SENTENCE.match(text, start)):
        return None
    if wanted != "value":
        return _phrase(text, start, wanted)
    if not (found := prose.mentions(sentence[0])):
        spelled = sentence[0].strip()
        return [spelled] if words.in_digits(spelled) != spelled or re.fullmatch("[A-Za-z]", spelled) else None
    # "Answer: She sold 48 in April. So..." begins a solution, and does not end one.
    if prose.count_words(sentence[0][: found[0].start]) > 1 and re.search(r"\d", text[sentence.end() :]):
        return None
    standing = [mention for mention in found if not _is_denied(text, start, mention)]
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
    if DENIES_NEXT.search(text[max(start - _NEARBY, 0) : start]) or DENIES_LAST.match(after):
        return []
    return [answer.strip() + _alternative(after, wanted)]


def _chosen(text: str) -> list[str] | None:
    """The choice of a reply that marks none: the letter that its prose picks last, or those that open its lines."""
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
    return [mention.text for mention in standing[-1:]]


def _is_denied(text: str, offset: int, mention: Mention) -> bool:
    start, end = offset + mention.start, offset + mention.end
    return bool(DENIES_NEXT.search(text[max(start - _NEARBY, 0) : start]) or DENIES_LAST.match(text, end))


def _alternative(after: str, wanted: Wanted) -> str:
    """What the text after an answer offers in its place, as in ". Or maybe 43.", ready to be joined to that answer."""
    if wanted != "value":
        other = re.match(rf"(\W*\w[^.\n]{{0,40}}?)(?:[Oo]ption )?({_LETTER}|\w+(?=\W*$))(?! ?\w)", after)
        is_offered = other and OFFERS.match(other[1].lstrip(" \n.,;(")) and (wanted == "words" or len(other[2]) < 4)
        return f" or {other[2]}" if other and is_offered else ""
    unit = prose.tail_of(after, is_last=False)
    sentence = SENTENCE.search(after[len(unit) :].lstrip(" \n.,;?!("))
    if not sentence or not (found := prose.mentions(sentence[0])):
        return ""
    lead, other = sentence[0][: found[0].start], found[0]
    ends_there = prose.count_words(sentence[0][other.end :]) < 2 and len(found) == 1
    offer = OFFERS.search(lead)
    if not (offer and ends_there and prose.count_words(lead[: offer.start()]) < 3 and re.search(r"\d", other.text)):
        return ""
    return "" if "=" in other.text else f"{unit} or {other.text}"


def _tidied(text: str) -> str:
    """Without GSM8K's notes for a calculator, and without the bullets of lists."""
    return re.sub(r"<<[^<>\n]*>>|^ *[-*] (?=\*\*|[A-Za-z]{2})", "", in_ascii(text), flags=re.MULTILINE)


def _without_bold(text: str) -> str:
    return re.sub(r"(?<=[\w)])\*\*(?=-?[\d(])", "^", text).replace("**", "").replace("__", "")
