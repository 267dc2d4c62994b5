"""Times of day, times on a stopwatch, and dates."""

import re
from typing import NamedTuple

_MONTHS = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
_MONTH = "(?:" + "|".join(f"{month}|{month[:3]}" for month in _MONTHS) + r"|Sept)\b\.?"
_DAY = r"\d\d?(?!\d)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day,? )?"
_DATES = [
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>\d{4}) ?年 ?(?P<month>\d\d?) ?月 ?(?P<day>\d\d?) ?日",
    r"(?P<month>0?[1-9]|1[0-2])[-/](?P<day>\d\d?)[-/](?P<year>\d{4}|(?<=/)\d\d)",
    r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4}|(?<=/)\d\d)",
    rf"{_WEEKDAY}(?P<month>{_MONTH}) (?:the )?(?P<day>{_DAY})(?: ?,? ?(?P<year>\d{{4}}))?",
    rf"{_WEEKDAY}(?:the )?(?P<day>{_DAY}) (?:of )?(?P<month>{_MONTH})(?: ?,? ?(?P<year>\d{{4}}))?",
    rf"(?P<month>{_MONTH}),? (?P<year>\d{{4}})",
]
_DATE_FORMS = [re.compile(form, re.IGNORECASE) for form in _DATES]
HALF = r"(?:[AaPp][Mm]\b|in the (?:morning|afternoon|evening)|at night|noon|midnight)"
_HALVES = dict.fromkeys(["上午", "早上", "午前"], "am") | dict.fromkeys(["下午", "晚上", "午後"], "pm")
_CLOCK = re.compile(rf"(\d\d?)(?: ?: ?([0-5]\d)(?::([0-5]\d))?|\.([0-5]\d)(?= ?{HALF}))?( o'clock)? ?({HALF})?")

# For finding them in prose, where the names of months have their capitals.
_UNNAMED = [re.sub(r"\?P<\w+>", "?:", form.replace("(?P=mark)", "[-/.]")) for form in _DATES]
_TIMES = rf"(?:(?:{'|'.join(_HALVES)})\d\d?:\d\d|\d\d?(?:[:.]\d\d){{0,2}}(?: o'clock)? ?{HALF}|\d\d? o'clock)"
MOMENT = rf"(?=[\dA-Zt上早午下晚])(?<![\d.])(?:{'|'.join(_UNNAMED)}|{_TIMES})(?!\d)"


class Clock(NamedTuple):
    """`hour` is out of 24 if the half of the day is known, and else as it was written."""

    hour: int
    minute: int
    second: int
    half_is_known: bool

    @property
    def key(self) -> str:
        return f"{self.hour}:{self.minute:02}" + (f":{self.second:02}" if self.second else "")

    def accepts(self, text: str) -> bool:
        if not (other := read_clock(text)) or (other.minute, other.second) != (self.minute, self.second):
            return False
        adds_the_half = not self.half_is_known and text[-1].isalpha()
        return other.hour == self.hour or (adds_the_half and other.hour % 12 == self.hour % 12)


class Date(NamedTuple):
    year: int | None
    month: int
    day: int | None

    @property
    def key(self) -> str:
        return "-".join("" if part is None else f"{part:02}" for part in self)

    def accepts(self, text: str) -> bool:
        """A year may be added where the gold answer has none."""
        other = read_date(text)
        return other is not None and other[1:] == self[1:] and self.year in (None, other.year)


def read_clock(text: str) -> Clock | None:
    text = {"noon": "12 pm", "midday": "12 pm", "midnight": "12 am"}.get(text.lower(), text)
    text = re.sub(r"^(\d\d?) ?[h点時] ?(\d\d)分?$", r"\1:\2", text)
    text = re.sub(r"^(上午|早上|午前|下午|晚上|午後) ?(.+)", lambda part: f"{part[2]} {_HALVES[part[1]]}", text)
    if not (found := _CLOCK.fullmatch(text)) or not any(found.groups()[1:]):
        return None
    hour, minute, second = int(found[1]), int(found[2] or found[4] or 0), int(found[3] or 0)
    if not found[6]:
        return Clock(hour, minute, second, hour > 12 or found[1][0] == "0")
    is_early = found[6].lower() in ("am", "in the morning", "midnight") or (found[6] == "at night" and hour % 12 < 5)
    if hour > (12 if is_early else 23):
        return None
    return Clock(hour % 12 + (0 if is_early else 12), minute, second, True)


def read_date(text: str) -> Date | None:
    """With slashes the month comes first if it can, and with points the day does."""
    if not (found := next(filter(None, (form.fullmatch(text) for form in _DATE_FORMS)), None)):
        return None
    year, month, day = (found.groupdict().get(name) for name in ("year", "month", "day"))
    names = [name[:3] for name in _MONTHS]
    number = int(found["month"]) if found["month"].isdigit() else names.index(str(month)[:3].title()) + 1
    full_year = int(year) + (2000 if len(year) == 2 else 0) if year else None
    date = Date(full_year, number, int(re.sub(r"\D", "", day)) if day else None)
    return date if 1 <= date.month <= 12 and (date.day is None or 1 <= date.day <= 31) else None
