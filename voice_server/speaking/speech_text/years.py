"""Tells a year from an amount or a count, in English.

"Twelve fifty" for 1250 misleads, while a year said in full does not. So a doubtful number is no year.
"""

import re

LIKELY_YEARS = range(1900, 2100)  # "rent for March 1250" and "you paid in 1500" are amounts
ANY_YEAR = range(1000, 3000)
# What cannot be the thing counted: a pause, a time of day, or the start of a clause.
_NOTHING_COUNTED = re.compile(
    r"""[.,;:!?…—)"”]+(?!\d)|\s*$| \d\d?:\d\d| (?:the|I|we|you|he|she|it|they|there|when|at)\b"""
)


def is_year(number: str, after: str, years: range = LIKELY_YEARS) -> bool:
    """For a number that stands where a year could, given the text `after` it."""
    return int(number) in years and bool(_NOTHING_COUNTED.match(after))
