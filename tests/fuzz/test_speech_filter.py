"""Damaged and endless replies, in every language. tests/speaking has short ones made of fragments."""

import pickle

from hypothesis import strategies as st

from fuzz.damage import PLACES, at_size, cut_at, damaged_text, stretched
from fuzz.runs import assert_linear, fuzzed
from voice_server.speaking.speech_text import Segmenter, Verbatim

SENTENCES = st.sampled_from(
    [
        "Dr. Lee of 12 Elm St. owes $1,250.75 - $2.5 million/yr, or -€3k, since March 3rd-5th, 2024.",
        "Call +1 (555) 010-0199 ext. 0042 at 9:05-10:30 p.m. on 2024-02-29T23:59 or 31/12/1999.",
        "Mix 1 3/4 tsp at 180°C for 10-15 min. in the 1990s; 2**8 = 256, x^2 <= 3:4, the 21st of v1.2.3.",
        "Your code is 123-456 and AB12CD, in 1984, for 12-15 dollars.",
        "See https://user@www.example.com/a_b?c=1#d, <mailto:a.b+c@example.org> or ![a](b(c)) [d](e).",
        "# Title\n1. **One** `a_b`\n2) ~~two~~ <br> \\*\n> - [x] three\n| a | b |\n|-|:-|\n```py\nx\n```\n",
        "<think>Hm.</think> \"He said ('no'), e.g. J. K. Smith etc.!\" 👩‍👩‍👧 Fine…",
        "Es kostet 1.234,50 € oder -3,5 % am 3. Mai um 14:30, z.B. 1 000 $.",
        "2024年3月花了¥10,500.25，约-12%。「好！」",
    ]
)
REPLIES = st.lists(damaged_text(SENTENCES), min_size=1, max_size=2).map(" ".join)
LANGUAGES = st.sampled_from(["en", "en-GB", "en", "de", "es", "fr", "zh", "xx"])
WORDS = st.lists(st.from_regex(r"w[a-z]{3,8}", fullmatch=True), min_size=1, max_size=3).map(" ".join)
MARKUP = st.sampled_from(
    ["{} ", "{}. ", "**{}** ", "_{}_ ", "`{}` ", "[{}](x) ", "\n- {}\n", "\n## {}\n", "\n| {} |\n",
     "<b>{}</b> ", "{} 😊 ", '"{}," ', "({}) ", "<think>x</think>{} ", "\n```\nx\n```\n{} "]
)  # fmt: skip
LONGEST_CLAUSE = 2000  # characters
MOST_HELD_BYTES = 4000


def clauses_of(deltas, segmenter):
    return [clause for delta in deltas for clause in segmenter.feed(delta)] + segmenter.finish()


@fuzzed(150, reply=REPLIES, places=st.lists(PLACES, max_size=6), language=LANGUAGES)
def test_a_damaged_reply_gives_the_same_bounded_clauses_however_it_is_split(reply, places, language):
    clauses = clauses_of([reply], Segmenter(language, 3))
    assert clauses_of(cut_at(reply, places), Segmenter(language, 3)) == clauses
    assert sum(len(clause.written) for clause in clauses) <= 2 * len(reply)
    assert all(len(clause.spoken) <= LONGEST_CLAUSE for clause in clauses)
    read = [clauses_of(deltas, Verbatim()) for deltas in ([reply], cut_at(reply, places))]
    assert len({"".join(clause.written for clause in each) for each in read}) == 1


@fuzzed(50, parts=st.lists(st.tuples(MARKUP, WORDS), max_size=12), language=LANGUAGES)
def test_every_word_is_said_once_and_in_order_whatever_markup_is_around_it(parts, language):
    clauses = clauses_of([markup.format(words) for markup, words in parts], Segmenter(language, 3))
    said = " ".join(clause.spoken for clause in clauses).translate(dict.fromkeys(map(ord, '.,"()'), " "))
    assert said.split() == " ".join(words for _, words in parts).split()


@fuzzed(25, parts=stretched(SENTENCES), language=LANGUAGES)
def test_a_model_that_repeats_itself_costs_linear_time_and_bounded_memory(parts, language):
    def feed(text):
        clauses = (segmenter := Segmenter(language, 3)).feed(text)
        assert len(pickle.dumps(segmenter)) < MOST_HELD_BYTES
        assert all(len(clause.spoken) <= LONGEST_CLAUSE for clause in clauses)

    assert_linear(feed, lambda size: at_size((*parts[:2], ""), size), 4000)
