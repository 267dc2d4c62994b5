"""Parts a value from the words after it, and says how two units relate."""

import re
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from jaxreflect.tasks.graders.answers import words

# For each dimension, its units and their sizes. The first name of a unit is spelled out.
_TABLE = {
    "length": "meter metre m м 米=1; kilometer kilometre km км 千米 公里=1000;"
    "centimeter centimetre cm см 厘米=1/100;"
    "millimeter millimetre mm мм 毫米=1/1000; decimeter dm 分米=1/10; micrometer micron=1e-6; nanometer nm=1e-9;"
    "inch inches in=0.0254; foot feet ft=0.3048; yard yd=0.9144; mile mi=1609.344; angstrom Å=1e-10;"
    "parsec=3.0857e16; kiloparsec kpc=3.0857e19; megaparsec Mpc=3.0857e22",
    "mass": "gram g 克=1; kilogram kilo kg кг 千克 公斤=1000; milligram mg=1/1000; tonne 吨=1e6;"
    "pound lbs lb=453.59237; ounce oz=28.349523125",
    "time": "second sec s 秒=1; millisecond ms=1/1000; minute min 分钟=60; hour hr h 小时 時間=3600; day 天=86400;"
    "week wk=604800",
    "calendar": "month=1; year yr=12; decade=120; century centuries=1200; Myr=12e6; Gyr=12e9",
    "volume": "liter litre L l 升=1; milliliter millilitre ml mL 毫升=1/1000; gallon gal=3.785411784;"
    "quart qt=0.946352946; pint=0.473176473; teaspoon tsp=0.00492892159375; tablespoon tbsp=0.01478676478125",
    "area": "hectare ha=10000; acre=4046.8564224",
    "dollar": "dollar USD=1; cent=1/100",
    "euro": "euro EUR=1",
    "sterling": "sterling GBP=1; pence=1/100",
    "yen": "yen yuan 元 円=1",
    "rupee": "rupee Rs INR=1",
    "degree": "degree deg 度=1",
    "radian": "radian rad=1",
    "arc": "arcsecond arcsec=1; arcminute arcmin=60",
    "celsius": "celsius=1",
    "fahrenheit": "fahrenheit=1",
    "kelvin": "kelvin=1",
    "percent": "percent pct prozent=1",
    "force": "newton N=1; kilonewton kN=1000",
    "energy": "joule J=1; kilojoule kJ=1000; kWh=3.6e6; kilocalorie kcal=4184; erg=1e-7;"
    "electronvolt eV=1.602176634e-19; keV=1.602176634e-16; MeV=1.602176634e-13; GeV=1.602176634e-10",
    "power": "watt W=1; kilowatt kW=1000",
    "pressure": "pascal Pa=1; kPa=1000; MPa=1e6; GPa=1e9; atm=101325; torr mmHg=133.322",
    "frequency": "hertz Hz=1; kHz=1000; MHz=1e6; GHz=1e9",
    "voltage": "volt V=1; mV=1/1000; kV=1000",
    "current": "ampere amp=1; mA=1/1000",
    "resistance": "ohm=1",
    "charge": "coulomb=1",
    "capacitance": "farad=1",
    "inductance": "henry=1",
    "magnetism": "tesla=1; gauss=1e-4",
    "loudness": "decibel=1",
    "amount": "mole mol=1",
    "data": "byte=1; kilobyte kB KB=1000; megabyte MB=1e6; gigabyte GB=1e9; terabyte TB=1e12",
}
_MEASURES = {
    name: (dimension, Fraction(size), names.split()[0])
    for dimension, row in _TABLE.items()
    for names, size in (unit.split("=") for unit in row.split(";"))
    for name in names.split()
}
_MONEY = {"dollar", "euro", "sterling", "yen", "rupee"}
# A reply may leave the temperature scale unsaid, and money may be "pounds".
_ALIKE = [{"degree", "celsius"}, {"degree", "fahrenheit"}, {"sterling", "mass"}]
_DIRECTIONS = [
    group.split()
    for group in [
        "north south east west northeast northwest southeast southwest",
        "left right up down upward downward",
        "clockwise counterclockwise",
        "increase decrease",
        "profit loss",
        "more less",
        "more fewer",
        "bc ad",
    ]
]
# These are units only in an upright font, and variables otherwise.
_UPRIGHT = {"K": "kelvin", "A": "ampere", "C": "coulomb", "F": "farad", "T": "tesla", "H": "henry", "pc": "parsec"}
_UPRIGHT |= {"cc": "milliliter", "dB": "decibel", "Nm": "newton meter", "AU": "astronomical units"}
_UPRIGHT |= {"Wb": "webers", "Bq": "becquerels", "Jy": "janskys", "sr": "steradians", "mo": "month"}
_UPRIGHT |= {"Wh": "watt hour", "Ah": "ampere hour", "pt": "points"}
_PREFIXES = {"pico": -12, "nano": -9, "micro": -6, "milli": -3, "deci": -1, "kilo": 3, "mega": 6, "giga": 9}
_PREFIX_OF = {"p": "pico", "n": "nano", "m": "milli", "d": "deci", "k": "kilo", "M": "mega", "G": "giga"}
_POWERS = {"square": 2, "sq": 2, "cubic": 3, "cu": 3, "平方": 2, "立方": 3}
_PLAIN_SYMBOLS = {"cm", "mm", "km", "kg", "ml"}  # Nobody means a product by these.
_ORDINALS = {"st", "nd", "rd", "th"}
_SHORT_UNITS = {"am", "pm", "pcs", "pts", "ppm", "rpm", "AD", "BC", "CE", "up", *_ORDINALS}
_SHORT_UNITS |= {
    "mpg",
    "bpm",
    "Mbps",
    "fl",
    "sqft",
    "lbf",
    "hp",
    "fps",
    "amu",
    "cts",
    "PLN",
    "CHF",
    "RMB",
    "CNY",
    "JPY",
}
# What may follow a number, though it is no measure, and does not end as a plural does.
_FAMILIAR = re.compile(
    r"\w\w+(?:s|en)|people|\w*fish|sheep|deer|mice|geese|teeth|dice|cattle|moose|shrimp|salmon|trout|bison|\w+craft"
    r"|staff|cacti|radii|fruit|candy|\w*corn|remaining|altogether|overall|apiece|approx\w*|exactly|only|rounded|daily"
    r"|than|per|all|them|ago|later|earlier|clock|ton|cal|calorie|cup|psi|bar|btu|knot|lux|mag|dyne?|molar|sq|cu|point"
    r"|won|baht|peso|lir[ae]|rand|franc|ro?uble|rupiah|ringgit|naira|taka|dong|kron[ae]r?|reais|zloty|dinar|dirham"
)
_FILLERS = {"more", "total", "left", "each", "of", "the", "a", "an", "in", "all", "unit", "long", "old", "per", "money"}

_WORD = re.compile(rf"(?<![\\_]){words.LETTER}+(?<!\\[a-z])|\\[a-zA-Z]+")
_BRACKETED = re.compile(rf"(?<=[\d}}]) ?[(\[] ?({words.LETTER}[^()\[\]\d]*?(?:\^\d)?) ?[)\]]$")
_PART = re.compile(rf"平方|立方|/|\^ ?\{{?-?\d\}}?|{words.LETTER}+")
_TAIL = re.compile(rf"(?:{words.LETTER}|[ /'.]|(?<={words.LETTER})-(?=\w)|\\cdot|\^ ?(?:\{{-?\d\}}|\d)(?!\^))+")
# What follows a value must be a noun phrase, with no word that makes it a statement, a sum or a bound.
_CLAUSE = words.any_of(r"no|is|are|was|if|and|but|except|excluded|(?:times|over|than|by) (?:[b-z]|that|this|it)")
_UNFINISHED = words.any_of(
    "than|to|over|under|by|above|below|beyond|upwards|onwards|max|third|quarter|(?:four|fif|six|ten|hundred|thousand)th"
)
_SPOILS = re.compile(f"{words.OR}|{words.NOT}|{words.MAYBE}|{words.WRONG}|{words.CHANGES}|{_CLAUSE}|{_UNFINISHED}$")
_MAX_WORDS = 6

_NAMES = sorted(_MEASURES.keys() - {"in"} | {"mph", "kph"}, key=lambda name: (-len(name), name))
_MEASURE = words.any_of(
    "|".join(f"{name}s?" if len(name) > 2 else f"(?-i:{name})" for name in _NAMES if name.isascii()),
    "|".join(name for name in _NAMES if not name.isascii()),
)
_POWER = rf"(?:(?:square|cubic|sq|cu) +|平方|立方)?{_MEASURE}(?:\^\{{?-?\d\}}?| squared| cubed)?"
_LEADING = re.compile(
    rf"(?: ?{_POWER}(?: (?:Celsius|Fahrenheit|[CF])\b)?(?:(?:/| per ){_POWER})*)?"
    rf"(?: {words.any_of('|'.join({word: 0 for group in _DIRECTIONS for word in group}))}(?! than))?"
)


class Unit(NamedTuple):
    """A measure has `dimensions`, each with its power, and a size. Things that are counted have only `nouns`.

    `is_unknown` says that its words may as well be a scale or an operation as a noun.
    """

    dimensions: frozenset[tuple[str, int]] = frozenset()
    size: Fraction = Fraction(1)
    nouns: frozenset[str] = frozenset()
    directions: frozenset[str] = frozenset()
    is_unknown: bool = False

    @property
    def is_percent(self) -> bool:
        return self.dimensions == {("percent", 1)}


def spelled_out(symbol: str) -> str:
    """The name of a unit's symbol, which may have a prefix."""
    if symbol in _MEASURES:
        return _MEASURES[symbol][2]
    if re.fullmatch("[pnmkMG](?:[smgJWVAFHCTNL]|Hz|eV|mol|[WA]h|Jy|Bq)|dL", symbol) and symbol != "pm":
        return _PREFIX_OF[symbol[0]] + spelled_out(symbol[1:])
    return _UPRIGHT.get(symbol, symbol)


def is_measure(word: str) -> bool:
    return _measure(word) is not None or word in _POWERS or word in ("mph", "kph")


def split_unit(text: str, *, expected: bool = False) -> tuple[str, Unit] | None:
    """The value and its unit, or None if the words after the value are not a unit.

    `2m` is a product, unless a unit is `expected`.
    """
    text = unbracketed(text)
    text = re.sub(r"(?<=\d) ?/ ?([a-z]+)$", lambda per: f" per {per[1]}" if words.is_word(per[1]) else per[0], text)
    start = next((word.start() for word in _WORD.finditer(text) if _opens_unit(word, expected)), None)
    if start is None:
        return text, Unit()
    tail = text[start:].replace("mph", "mi/h").replace("kph", "km/h")
    tail = re.sub(r"/ ?\(([^()]+)\)$", r"/\1", tail)
    tail = re.sub(r"(\w+) (squared|cubed)\b", _as_power, tail)
    if not _TAIL.fullmatch(tail) or len(tail.split()) > _MAX_WORDS or _SPOILS.search(tail):
        return None
    return text[:start].strip(), _unit(tail.replace(r"\cdot", " "))


def unbracketed(text: str) -> str:
    """`40 (minutes)` as `40 minutes`. The brackets of `2(xy)` stay."""
    return _BRACKETED.sub(_without_brackets, text) if text.endswith((")", "]")) else text


def leading_unit(text: str) -> str:
    """The measure and the direction that open the prose after a value."""
    return found[0] if (found := _LEADING.match(text)) else ""


def without_units(text: str) -> str | None:
    """The arithmetic in working such as `2 kg * 7` or `10 percent of 70`. None if a word may change a value."""
    if _SPOILS.search(text):
        return None
    text = re.sub(r"(?<=percent) of\b|\btimes\b(?<!\\times)", "*", text)
    text = re.sub(r"([\d.]+) percent", r"(\1/100)", text)
    unit = rf"(?<=[\d}})])( ?)({words.WORD})(?:[ /]{words.WORD})*(?:\^\{{?[23]\}}?)?"
    return re.sub(unit, lambda found: " " if _is_unit(found[2], is_spaced=bool(found[1])) else found[0], text)


def conversion(source: Unit, target: Unit) -> Fraction | None:
    """What turns a number of `source` into one of `target`. It is 1 if either is unsaid, and None if they clash."""
    for group in _DIRECTIONS:
        first, second = (unit.directions.intersection(group) for unit in (source, target))
        if first and second and first != second:
            return None
    if source.dimensions and target.dimensions:
        if source.dimensions == target.dimensions:
            return source.size / target.size
        return Fraction(1) if {name for name, _ in source.dimensions | target.dimensions} in _ALIKE else None
    return None if source.nouns and target.nouns and not source.nouns & target.nouns else Fraction(1)


def _measure(word: str) -> tuple[str, Fraction, str] | None:
    """Case tells `mA` from `ma`, and does not matter in longer names."""
    if word in _MEASURES or len(word) < 3:
        return _MEASURES.get(word)
    if measure := _MEASURES.get(word.lower()) or _MEASURES.get(word.lower().removesuffix("s")):
        return measure
    prefix = next(filter(word.startswith, _PREFIXES), "")
    base = _measure(word.removeprefix(prefix)) if prefix and len(word) > len(prefix) + 2 else None
    return base and (base[0], base[1] * Fraction(10) ** _PREFIXES[prefix], word)


def _is_unit(word: str, *, is_spaced: bool) -> bool:
    return words.is_word(word) or ((is_spaced or len(word) > 1) and is_measure(word))


def _as_power(found: re.Match[str]) -> str:
    is_unit = is_measure(found[1]) or found[1] in ("unit", "units")
    return f"{found[1]}^{2 if found[2] == 'squared' else 3}" if is_unit else found[0]


def _without_brackets(found: re.Match[str]) -> str:
    first = _WORD.match(found[1])
    if not first or re.search(r"[-+=,\\]", found[1]):
        return found[0]
    is_unit = words.is_word(first[0]) or first[0] in _PLAIN_SYMBOLS or (is_measure(first[0]) and found[0][0] == " ")
    return f" {found[1]}" if is_unit else found[0]


def _opens_unit(word: re.Match[str], expected: bool) -> bool:
    letters, before = word[0], word.string[: word.start()]
    if letters.startswith("\\") or not before.strip():
        return False
    if not before.endswith(" "):
        if not before[-1].isdigit():
            return not letters.isascii() and not before[-1].isalpha()
        if is_measure(letters):
            return expected or len(letters) > 2 or not letters.isascii() or letters in _PLAIN_SYMBOLS
        return not letters.isascii() or (letters in _ORDINALS and re.fullmatch(r"\d+", before) is not None)
    if len(letters) == 1 and letters.isascii():
        if re.match("[-'][a-z]{5}", word.string[word.end() :]):  # t-shirts
            return True
        is_number = re.fullmatch(r"-?[\d.,]+(?: ?\\times ?10\^\S+)? ", before) is not None
        stands_alone = re.match(r"$|/|\^| \w\w", word.string[word.end() :]) is not None
        return is_measure(letters) and (expected or (is_number and stands_alone))
    is_share = re.match(r"of (?:the|an?|his|her|their|them)\b", word.string[word.start() :]) is not None
    return is_share or is_measure(letters) or words.is_word(letters) or letters in _SHORT_UNITS


def _unit(tail: str) -> Unit:
    parts = [part for part in _PART.findall(re.sub("(平方|立方)", r"\1 ", tail)) if part not in ("more", "total")]
    dimensions: Counter[str] = Counter()
    size, sign, power = Fraction(1), 1, 1
    for part, following in zip(parts, [*parts[1:], ""], strict=False):
        measure = None if part == "in" and following.isalpha() else _measure(part)
        if part in ("/", "per") and not dimensions.keys() & _MONEY:  # A price is the same with or without "per day".
            sign = -1
        elif part in _POWERS:
            power = _POWERS[part]
        elif measure:
            exponent = sign * (int(following.strip("^{} ")) if following.startswith("^") else power)
            dimensions[measure[0]] += exponent
            size, power = size * measure[1] ** exponent, 1
        elif not part.startswith("^"):
            break
    # Nouns of other scripts may be translations, so only English ones can clash. Four letters pass over a plural.
    said = set(re.findall("[a-z]+", tail.lower()))
    directions = frozenset(said & {word for group in _DIRECTIONS for word in group})
    singulars = {spelled_out(word).removesuffix("s") for word in said - directions} - _FILLERS - _POWERS.keys()
    nouns = frozenset(noun[:4].rstrip("eiy") for noun in singulars)
    if dimensions and max(dimensions.values()) > 0:
        return Unit(frozenset(dimensions.items()), size, nouns, directions)
    is_familiar = dimensions or not tail.isascii() or any(map(_FAMILIAR.fullmatch, said)) or _SHORT_UNITS & set(parts)
    return Unit(nouns=nouns, directions=directions, is_unknown=bool(nouns) and not is_familiar)
