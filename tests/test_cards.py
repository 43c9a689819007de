import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voice_server.cards import MASK, Cards, mask_cards


@pytest.mark.parametrize(
    "card",
    [
        "4111111111111111",
        "4111 1111 1111 1111",
        "5500-0000-0000-0004",
        "3782 822463 10005",
        "6011, 1111, um, 1111. 1117",
        "4,242,424,242,424,242",
        "4 2 4 2 4 2 4 2 4 2 4 2 4 2 4 2",
        "four two " * 7 + "four two",
        "forty-two " * 7 + "forty two",
        "four triple one " + "double one " * 5 + "eleven",
        "vier zwei " * 7 + "vier zwei",
        "四二" * 8,
    ],
)
@pytest.mark.parametrize("sentence", ["My card is {}.", "Order 412, {}, 12 27.", "{}#"])
def test_a_card_is_masked_however_it_is_written(card, sentence):
    assert mask_cards(sentence.format(card)) == sentence.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112",
        "1111 1111 1111 1117",
        "411111111111116",
        "+4222222222222",
        "+42 222 22222222",
        "23.12.2026 - 24.12.2027, or 23.12.2026 - 24.12.2023",
        "0.4111111111111111",
        "Ring 202 555 0177 about order 412 for 1,250 dollars.",
    ],
)
def test_a_number_without_a_cards_prefix_length_and_checksum_stays(text):
    assert mask_cards(text) == text


def test_one_that_is_read_out_over_several_turns_or_given_as_a_number_is_found():
    turns, cards = ["It's 4012 8888", "yes, then 8888", "1881.", "And order 412."], Cards()
    for turn in turns:
        cards.learn_from_turn(turn)
    assert cards.mask(turns) == [f"It's {MASK}", f"yes, then {MASK}", f"{MASK}.", "And order 412."]
    assert mask_cards({"pay": [4111111111111111, 20, True, None]}) == {"pay": [MASK, 20, True, None]}


@pytest.mark.parametrize("turns", [["4532 0151", "1283 0366, 12 27"], ["453201", "5112830366"]])
def test_neither_an_expiry_date_nor_an_odd_split_hides_one(turns):
    cards = Cards()
    for turn in turns:
        cards.learn_from_turn(turn)
    assert [turn.removesuffix(", 12 27") for turn in cards.mask(turns)] == [MASK] * 2


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_no_text_around_a_card_hides_it_or_breaks_the_search(before, after):
    assert "4111111111111111" not in mask_cards(f"{before} card 4111111111111111 now {after}")
