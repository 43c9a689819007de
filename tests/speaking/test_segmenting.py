import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voice_server.speaking.speech_text import Segmenter


def written(clauses):
    return [clause.written for clause in clauses]


def clauses_of(deltas, **options):
    segmenter = Segmenter(**options)
    return [clause for delta in deltas for clause in segmenter.feed(delta)] + segmenter.finish()


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee owes $12.75, write to a.b@example.com."],
        ["Write to John.Smith@example.com today."],
        ["J. K. Rowling met the U.S. Army at 5 p.m. on Monday."],
        ["Come at 5 p.m.", " Bring tea, milk, etc.", " Thanks."],
        ['He asked "Why?"', " (Nobody knew.)", " Odd."],
        ["We are in Paris.", "Next is Rome."],
        ["你好，世界。", "「真的？」", "好！"],
    ],
)
def test_only_real_sentence_ends_split(sentences):
    assert written(clauses_of("".join(sentences))) == sentences


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("Ready?", "Ready?"),
        ("It costs 12. ", "It costs 12."),
        ("Done.N", "Done."),
        ('Say "go!"', 'Say "go!"'),
        ("Item 5\n", "Item 5"),
        ("你好。", "你好。"),
    ],
)
def test_a_sentence_is_released_by_the_character_that_ends_it(text, sentence):
    segmenter = Segmenter()
    assert segmenter.feed(text[:-1]) == []
    assert written(segmenter.feed(text[-1])) == [sentence]


def test_a_stray_closer_is_never_a_clause():
    assert [clause.spoken for clause in clauses_of('Why?") Fine!!')] == ["Why?", "Fine!"]


@pytest.mark.parametrize(
    ("text", "clause"),
    [
        ("Sure,", "Sure,"),
        ("Well—", "Well—"),
        ("I can help ", "I can help"),
        ("**I can help** ", "I can help"),
        ("Here is the plan ", "Here is the plan"),
        ("Please ask Dr. Lee ", "Please ask Dr. Lee"),
        ("It costs $5 million today ", "It costs $5 million"),
        ("On March 3rd, 2024, ", "On March 3rd, 2024,"),
    ],
)
def test_the_first_clause_is_released_early(text, clause):
    segmenter = Segmenter(first_words=3)
    assert segmenter.feed(text[:-1]) == []
    assert written(segmenter.feed(text[-1])) == [clause]


def test_later_clauses_are_whole_sentences():
    clauses = clauses_of("Sure, I can, if you like. Then, we go.", first_words=3)
    assert written(clauses) == ["Sure,", " I can, if you like.", " Then, we go."]


@pytest.mark.parametrize(
    ("text", "hurried", "rest", "remainder"),
    [
        ("It costs 12.", "It costs 12.", " Fine.", " Fine."),
        ("One mom", "One", "ent.", " moment."),
        ("It is $5 mil", "It is", "lion.", " $5 million."),
        ("Ask Dr.", "Ask", " Lee.", " Dr. Lee."),
        ("Visit www.", "Visit", "example.com", " www.example.com"),
    ],
)
def test_hurry_releases_complete_words_and_feeding_goes_on(text, hurried, rest, remainder):
    segmenter = Segmenter()
    segmenter.feed(text)
    assert written(segmenter.hurry()) == [hurried]
    assert written(segmenter.feed(rest) + segmenter.finish()) == [remainder]


def test_a_long_sentence_splits_at_its_last_comma():
    first, second = "word " * 29 + "word,", " more" * 20 + "."
    assert written(clauses_of([first + second])) == [first, second]


@pytest.mark.parametrize("text", ["word " * 199 + "word", "a" * 100_000], ids=["words", "one word"])
def test_unpunctuated_text_is_split_and_all_kept(text):
    clauses = clauses_of([text])
    assert "".join(written(clauses)) == text
    assert max(len(clause.spoken) for clause in clauses) <= 200


FRAGMENTS = [
    *" \n.,:?!-–*_`~|#<>[]()\"'$€%/\\@+=x0139٣²😊。好", " ", " ", "Hello", "the", "Dr.", "March",
    "million", "pm", "2024", "12", "rd", "km", "```", "<think>", "</think>", "](", "https://", "a.com", "1. ",
]  # fmt: skip
REPLIES = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=30)
OPTIONS = st.fixed_dictionaries(
    {"language": st.sampled_from(["en", "en", "de"]), "first_words": st.sampled_from([None, 1, 3])}
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(REPLIES, OPTIONS)
def test_every_split_gives_the_same_clauses(deltas, options):
    reply = "".join(deltas)
    assert clauses_of(deltas, **options) == clauses_of([reply], **options) == clauses_of(reply, **options)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(REPLIES, OPTIONS, st.sets(st.integers(0, 30)))
def test_any_stream_gives_clauses_fit_to_synthesise(deltas, options, hurried_after):
    segmenter = Segmenter(**options)
    clauses = []
    for index, delta in enumerate(deltas):
        clauses += segmenter.feed(delta) + (segmenter.hurry() if index in hurried_after else [])
    for clause in clauses + segmenter.finish():
        assert any(char.isalnum() for char in clause.spoken)
        assert not set("[]") & set(clause.spoken)
        assert all(word.spoken and word.spoken == word.spoken.strip() for word in clause.words)
