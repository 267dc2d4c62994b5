"""The words that change, deny or hedge a value. All others beside a value are taken to name what it counts."""

# ruff: noqa: RUF001 (Cyrillic letters are meant)

import functools
import re
from fractions import Fraction

# Python's \w leaves out the vowel signs of Indian scripts and Thai. The two classes must not overlap, or a match that
# fails takes exponential time.
LETTER = r"(?:[^\W\d_\u0900-\u0e7f]|[\u0900-\u0e7f])"
UNSPACED = r"[\u0e00-\u0e7f\u3040-\ud7ff]"  # The scripts in which words touch numbers and one another.
_SPACED = r"[A-Za-z\u00c0-\u0dff\u1e00-\u1fff]"
WORD = rf"(?:{_SPACED}+(?:'{_SPACED}+)?|{UNSPACED}+)"
FUNCTIONS = "(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|sqrt|cbrt|log|ln|exp|abs"
SHORT_WORDS = "am|an|as|at|be|by|do|go|he|if|in|is|it|me|my|no|of|on|or|so|to|up|us|we"
_EDGE = r"[A-Za-z\u00c0-\u04ff]"


def any_of(spaced: str, unspaced: str = "(?!)") -> str:
    """A pattern for whole words, and for those of languages that write no spaces."""
    return rf"(?:(?<![\\{_EDGE[1:-1]}])(?i:{spaced})(?!{_EDGE})|{unspaced})"


_SCALES = {
    "tens": Fraction(10),
    "dozens?|dutzend|douzaines?|docenas?": Fraction(12),
    "hundreds?|hundert|honderd|centaines?|cientos|centenas?|yüz|ratus|trăm|сот(?:ен|ни)|百(?!分)|백": Fraction(100),
    "thousands?|grand(?! ?[a-z])|tausend|duizend|mille|mila|mil|ribu|nghìn|тыс|тысяч[аи]?": Fraction(10**3),
    "milliers?|miles de|tusen|tusind|tysi[ąę]c[ey]?|tisíce?|тисяч[аі]?|ngàn|χιλιάδες": Fraction(10**3),
    "bin|ezer|elfu|tuhatta|libo|ஆயிரம்|వేలు": Fraction(10**3),
    "千(?![米克瓦])|천|हज़?ार|হাজার|ألف|آلاف|هزار|אלף|พัน": Fraction(10**3),
    "万|萬|만(?![큼에을이])|หมื่น": Fraction(10**4),
    "lakhs?|lacs?|लाख": Fraction(10**5),
    "millions?|mn|mln|millionen|mio|mill[oó]n|millones|milhão|milhões|milion[ei]|miljoen|milyon": Fraction(10**6),
    "miljon(?:er)?|millioner|milion(?:y|ów|ů)?|juta|triệu|млн|миллион(?:а|ов)?|мільйон(?:и|ів)?": Fraction(10**6),
    "مليون|میلیون|מיליון|मिलियन|ล้าน": Fraction(10**6),
    "crores?|करोड़": Fraction(10**7),
    "亿|億|억": Fraction(10**8),
    "billions?|bn|milliarden?|milliards?|mrd|млрд|миллиард(?:а|ов)?": Fraction(10**9),
    "trillions?|兆(?![字瓦帕赫])": Fraction(10**12),
    "halves": Fraction(1, 2),
    "thirds": Fraction(1, 3),
    "fourths": Fraction(1, 4),
    "fifths": Fraction(1, 5),
    "sixths": Fraction(1, 6),
    "sevenths": Fraction(1, 7),
    "eighths": Fraction(1, 8),
    "ninths": Fraction(1, 9),
    "tenths": Fraction(1, 10),
    "hundredths": Fraction(1, 100),
    "thousandths": Fraction(1, 1000),
}  # fmt: skip
SCALE = rf"(?i:{'|'.join(_SCALES)})(?!{_EDGE})"

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_CARDINALS = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_CARDINALS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_DIGIT = "|".join(_UNITS.split()[1:10])
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS.split())})[- ](?:{_DIGIT})|{'|'.join(_CARDINALS)})\b"
_CARDINAL = re.compile(
    rf"(?ai)(negative |minus )?(?:({_DIGIT}) hundred (?:and )?)?({_BELOW_100})(?=(?: [a-z]+){{0,2}}$)(?! of\b)"
)

OR = any_of("or|oder|ou|oppure|или|либо|veya|hoặc|atau|lub", "或者|或|还是|または|あるいは|또는|혹은")
AND = any_of("and|und|et|и", "和|と")
NOT = any_of(
    r"not|never|cannot|neither|nor|[a-z]+n't|(?:is|does|do|ca|wo)nt"
    "|nicht|keine?|pas|no (?:es|son)|não(?: é| são)?|non(?!-)(?: è| sono)?|не|niet|nie(?: jest)?|inte|ikke"
    "|bukan|không(?: phải)?(?: là)?|ليس",
    "不是|不等于|不为|不会是|不可能是?|并非",
)
MAYBE = any_of(
    "maybe|perhaps|possibly|probably|alternatively|either|otherwise|else|unless|vs|versus|vielleicht|peut-être|quizás?",
    "也许|也可能",
)
WRONG = any_of(
    "wrong|incorrect|false|invalid|impossible|nope|falsch|faux", "ではな|ではありま|じゃな|아니|아닙|不对|错误"
)
ROUGHLY = any_of("about|around|approximately|approx|roughly", "大约|约")
MINUS = any_of("negative|minus|moins|menos|минус", "负|負|零下|マイナス")
# Before a value, each of these makes it a bound, or another value.
BOUND = any_of(
    r"(?:more|less|fewer|greater|larger|bigger|smaller|higher|lower) than(?: or equal to)?|at (?:least|most)"
    "|(?<!round )(?<!rounds )(?<!rounded )(?<!add )(?<!adds )up to"
    "|between|over|under|above|below|nearly|almost|close to|exceeds"
    "|(?:mehr|weniger) als|(?:plus|moins|más|menos) de|больше",
    "超过|不到|大于|小于|至少|至多",
)
FUNCTION_OF = any_of(
    r"twice|thrice|double|triple|half(?: of)?|(?:root|power|reciprocal|inverse|opposite|negative|factorial|multiple) of"
    r"|(?:log|logarithm|sine|cosine|tangent) of"
    r"|(?:square|cube|third|quarter|(?:four|fif|six|seven|eigh|nin|ten)th)s? of|square root|divisible by"
    rf"|(?:dozen|hundred|thousand)(?: and)?|{_BELOW_100} (?:plus|times|over|(?:divided|multiplied) by)",
    "分之|根号",
)
# After a value, each of these makes it another value, or a range. "Two-digit numbers" and "double rooms" are counted.
CHANGES = any_of(
    rf"(?:(?:negative|half|double|triple)(?! (?!{SCALE})[a-z]{{3,}}s\b)"
    "|plus|minus|twice|thrice|factorials?|power|root|reciprocal|inverse|mod|modulo|ish|pi"
    "|(?:doubl|tripl|quadrupl|halv|squar|cub|invert|negat|revers|multipli|divid|subtract|rais)ed|(?:in|de)creased by"
    "|[a-z]+illion(?:s|ths?)?|[a-z]*(?:teen|tie|leven|twelf)ths"
    "|[a-z]{3,}(?<!scaf|mani)fold|per ?mille|at (?:least|most)|infinity|itself|backwards?"
    "|gross|score|myriads?|googol|mill|thou|mega|giga|(?=[ivx]{3})x*(?:ix|iv|v?i*)"
    "|below zero|in (?:base|binary|octal|hex(?:adecimal)?)"
    rf"|au carré|al cuadrado|zum quadrat|hoch|в квадрате|{_BELOW_100}|{SCALE})(?!-[a-z]{{3}})",
    "以上|以下|多|半|分之|倍的|的(?:平方|立方|一半|[两二三]倍|相反数|倒数)|十|百(?!分)|千(?![米克瓦])|万|亿",
)


def scale_of(word: str) -> Fraction:
    return next(factor for names, factor in _SCALES.items() if re.fullmatch(names, word, re.IGNORECASE))


def in_digits(text: str) -> str:
    """An English number and at most two more words, with the number in digits: `forty-two eggs` is `42 eggs`."""
    if not (found := _CARDINAL.match(text)):
        return text
    value = sum(_CARDINALS[word] for word in re.split("[- ]", found[3].lower()))
    value += 100 * _CARDINALS[(found[2] or "zero").lower()]
    return f"{-value if found[1] else value}{text[found.end() :]}"


@functools.lru_cache(maxsize=4096)
def is_word(letters: str) -> bool:
    """As opposed to a product of variables, such as `mgh`, `abc` or `nRT`."""
    if not letters.isascii() or re.fullmatch("[A-Z]{2,}s", letters):
        return True
    has_vowel = re.search("[aeiou]|[^x]y", letters.lower()) is not None
    is_mixed = re.search("[a-z][A-Z]", letters) is not None
    return len(letters) > 2 and has_vowel and not is_mixed and letters.lower() not in "abcde"
