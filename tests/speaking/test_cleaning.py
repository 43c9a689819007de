import pytest

from voice_server.speaking.speech_text import Segmenter


def clauses_of(text):
    segmenter = Segmenter()
    return [clause for char in text for clause in segmenter.feed(char)] + segmenter.finish()


def written(text):
    return "".join(clause.written for clause in clauses_of(text))


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("## Title\n\n**Bold**, _it_ and ~~old~~.", "Title\nBold, it and old."),
        ("Call `__init__` on user_name.", "Call __init__ on user_name."),
        ("2 * 3 and 2*3", "2 * 3 and 2*3"),
        ("See [the docs](https://example.com/a_(b)) ![now](a.png).", "See the docs now."),
        ("Take a[0] first.", "Take a[0] first."),
        ("Run:\n```py\nprint(1)\n```\nDone.", "Run:\nDone."),
        ("Run:\n```py\nprint(1)", "Run:"),
        ("| A | B |\n|---|---|\n| 1 | 2 |", "A, B\n1, 2"),
        ("> Quoted\n\n---\n<b>End</b>", "Quoted\nEnd"),
        ("42. That is it.", "42. That is it."),
        ("Hi 👨‍👩‍👧! Good 👍🏽 day😊to you", "Hi! Good day to you"),
    ],
)
def test_formatting_goes_and_content_stays(text, clean):
    assert written(text) == clean


def test_each_list_item_is_a_clause_spoken_with_a_stop():
    clauses = clauses_of("Options:\n- Tea\n1. Milk\n2. Juice\n")
    assert [clause.spoken for clause in clauses] == ["Options:", "Tea.", "Milk.", "Juice."]


@pytest.mark.parametrize(
    "text",
    [
        "<think>First. Second.</think>\n\nHello.",
        "<reasoning>a </think> b.</reasoning>Hello.",
        "Hello.<thinking>Never closed.",
        "the user wants a greeting</think>Hello.",
        "Hello.<thi",
    ],
)
def test_reasoning_is_never_voiced(text):
    assert written(text) == "Hello."


@pytest.mark.parametrize("text", ["", " ", "...", "😊", "**", "?!", "---\n", "<think>Hm.</think>"])
def test_nothing_speakable_gives_no_clause(text):
    assert clauses_of(text) == []
