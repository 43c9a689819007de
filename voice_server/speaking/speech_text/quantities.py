"""Says single numbers, money, measurements, fractions and ranges in English."""

import re

from num2words import num2words

NUMBER = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_DIGIT_NAMES = [str(num2words(digit)) for digit in range(10)]
_MOST_DIGITS = 15  # beyond trillions a listener is better served by digits
_MOST_GROUPED_DIGITS = 36  # commas show that it is a quantity all the same

_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
}
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
# The brackets hold the plural ending; "/" separates irregular forms.
_UNITS = {
    "%": "percent", "¢": "cent(s)", "°": "degree(s)", "°C": "degree(s) Celsius", "°F": "degree(s) Fahrenheit",
    "mm": "millimeter(s)", "cm": "centimeter(s)", "m": "meter(s)", "km": "kilometer(s)", "mi": "mile(s)",
    "ft": "foot/feet", "yd": "yard(s)", "m²": "square meter(s)", "km²": "square kilometer(s)",
    "mg": "milligram(s)", "g": "gram(s)", "kg": "kilogram(s)", "oz": "ounce(s)", "lb": "pound(s)",
    "lbs": "pound(s)", "ml": "milliliter(s)", "mL": "milliliter(s)", "L": "liter(s)",
    "tsp": "teaspoon(s)", "tbsp": "tablespoon(s)", "kcal": "kilocalorie(s)",
    "mph": "mile(s) per hour", "km/h": "kilometer(s) per hour", "kph": "kilometer(s) per hour",
    "m/s": "meter(s) per second", "ms": "millisecond(s)", "sec": "second(s)", "min": "minute(s)",
    "mins": "minute(s)", "h": "hour(s)", "hr": "hour(s)", "hrs": "hour(s)",
    "KB": "kilobyte(s)", "kB": "kilobyte(s)", "MB": "megabyte(s)", "GB": "gigabyte(s)", "TB": "terabyte(s)",
    "Mbps": "megabit(s) per second", "Gbps": "gigabit(s) per second",
    "Hz": "hertz", "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz",
    "W": "watt(s)", "kW": "kilowatt(s)", "kWh": "kilowatt hour(s)", "V": "volt(s)",
    "$": "dollar(s)", "USD": "US dollar(s)", "€": "euro(s)", "EUR": "euro(s)", "£": "pound(s)",
    "GBP": "pound(s)",
}  # fmt: skip
_PERIODS = {"h": "hour", "hr": "hour", "mo": "month", "yr": "year", "wk": "week"}
_DENOMINATORS = {"2": "half/halves", "4": "quarter(s)"}

CURRENCY = "[$£€₹]"
CURRENCY_NAME = "(?i:" + "|".join(name for names in _CURRENCIES.values() for name in names) + r")\b"
SCALE = r"(?:thousand|million|billion|trillion)\b"
UNIT = "(?:" + "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True))) + r")(?![\w'’]|-\w)"

_SCALED = rf"(?: ({SCALE})|(bn|[kmbtKMBT])\b)?"
_MONEY = re.compile(
    rf"({CURRENCY}) ?({NUMBER}){_SCALED}(?:(?: ?[-–] ?{CURRENCY}|[-–])({NUMBER}){_SCALED})?"
    r"(?: (?:dollars|pounds|euros|USD)\b)?"
)
_RATE = re.compile(r"/(hour|day|night|week|month|year|person|h|hr|mo|yr|wk)\b")
_UNIT_DOT = r"(?:(?<=ft|oz|lb|hr)\.$|(?<=lbs|min|hrs)\.$)"
_MEASURE = re.compile(rf"(?<![\w.])({NUMBER})(?:(?: ?[-–] ?)({NUMBER}))?( {SCALE})? ?({UNIT}){_UNIT_DOT}?")
_FRACTION = re.compile(r"(?<![\w/.])(?:(\d+) )?([1-9])/([2-9]|10|16)(?![\w/]|\.\d)")
_RANGE = re.compile(r"(?<![\d-])(\d[\d,.]*%?)(?:-| ?– ?)(?=\d[\d,.]*(?![\d,.]*-\d))")


def digits(text: str) -> str:
    """Say each digit, with a pause between groups."""
    groups = re.findall(r"\d+", text)
    return ", ".join(" ".join(_DIGIT_NAMES[int(digit)] for digit in group) for group in groups)


def cardinal(text: str) -> str:
    whole, _, fraction = text.replace(",", "").partition(".")
    words = _spell(whole, "cardinal", _MOST_GROUPED_DIGITS if "," in text else _MOST_DIGITS) if whole else ""
    return f"{words} point {digits(fraction)}".lstrip() if fraction else words


def ordinal(text: str) -> str:
    return _spell(text.replace(",", ""), "ordinal")


def year(text: str) -> str:
    return _spell(text, "year")


def _spell(whole: str, form: str, most_digits: int = _MOST_DIGITS) -> str:
    if len(whole) > most_digits:
        return digits(whole)
    # The synthesiser would pause at the commas of "one thousand, two hundred".
    return str(num2words(int(whole), to=form)).replace(",", "")


def say_money(text: str) -> str:
    said = _MONEY.sub(_say_money, text)
    return said if said == text else _RATE.sub(lambda m: f" per {_PERIODS.get(m[1], m[1])}", said)


def say_measures(text: str) -> str:
    text = _FRACTION.sub(_say_fraction, text)
    return _MEASURE.sub(_say_measure, _RANGE.sub(r"\1 to ", text))


def _say_money(match: re.Match[str]) -> str:
    symbol, low, low_scale, low_letter, high, high_scale, high_letter = match.groups()
    one, many, one_minor, many_minor = _CURRENCIES[symbol]
    low_words = _say_scaled(low, low_scale, low_letter)
    if high:
        return f" {low_words} to {_say_scaled(high, high_scale, high_letter)} {many}"
    whole, _, fraction = low.partition(".")
    if low_scale or low_letter or len(fraction) > 2:
        return f" {low_words} {many}"
    minor = int(fraction.ljust(2, "0"))
    parts = []
    if whole.strip("0") or not minor:
        parts.append(f"{cardinal(whole or '0')} {one if whole == '1' else many}")
    if minor:
        parts.append(f"{cardinal(str(minor))} {one_minor if minor == 1 else many_minor}")
    return " " + " and ".join(parts)


def _say_scaled(amount: str, scale: str | None, letter: str | None) -> str:
    scale = _SHORT_SCALES[letter.lower()] if letter else scale
    return f"{cardinal(amount)} {scale}" if scale else cardinal(amount)


def _say_measure(match: re.Match[str]) -> str:
    low, high, scale, unit = match.groups()
    amount = " to ".join(cardinal(number) for number in (low, high) if number) + (scale or "")
    return f"{amount} {_inflect(_UNITS[unit], plural=amount != 'one')}"


def _say_fraction(match: re.Match[str]) -> str:
    whole, numerator, denominator = match.groups()
    if int(numerator) >= int(denominator):
        return match[0]
    name = _inflect(_DENOMINATORS.get(denominator, f"{ordinal(denominator)}(s)"), plural=numerator != "1")
    return (f"{cardinal(whole)} and " if whole else "") + f"{cardinal(numerator)} {name}"


def _inflect(name: str, *, plural: bool) -> str:
    return name.split("/")[-1 if plural else 0].replace("(s)", "s" if plural else "")
