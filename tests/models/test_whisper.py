import asyncio

import numpy as np
import pytest
from speech import engine, room, spoken, transcribed, words
from voice_server.models.whisper.guards import ends_in_repeat, reread_from, token_limit, without_loops
from voice_server.models.whisper.model import Stop

from voice_server.errors import EngineError
from voice_server.languages import language_of

both_runtimes = pytest.mark.parametrize("name", ["whisper", "faster-whisper"])
LIKELY = language_of("en").likely_over_agent
SENTENCES = [
    "I would like to book a table for dinner.",
    "We are coming by train from the north.",
    "My sister cannot eat any fish.",
    "Please put us near the window.",
    "We will bring a small dog with us.",
    "Call me back if that is a problem.",
]


def padded(text):
    return np.concatenate([room(0.3), spoken(text), room(0.1)])


@both_runtimes
@pytest.mark.parametrize("text", ["What is the capital of France?", "Thank you."])
def test_speech_is_written_down_once(name, text):
    assert words(transcribed(padded(text), name)) == words(text)


@both_runtimes
def test_a_long_turn_settles_so_the_last_pass_stays_short_and_no_word_is_lost(name, monkeypatch):
    model, windows = engine("recogniser", name)._model, []
    encode = model.encode
    monkeypatch.setattr(
        model, "encode", lambda audio, *_, **__: windows.append(len(audio) / 16000) or encode(audio)
    )
    audio = np.concatenate([padded(sentence) for sentence in SENTENCES])
    heard, said = words(transcribed(audio, name, partial_every=19200)), words(" ".join(SENTENCES))
    assert sum(one != other for one, other in zip(heard.split(), said.split(), strict=True)) <= 1
    assert len(audio) > 14 * 16000 and max(windows) < 7


def test_a_turn_longer_than_whispers_window_is_heard_whole_without_partials():
    heard = words(transcribed(np.concatenate([padded(sentence) for sentence in SENTENCES] * 2)))
    assert (heard.count("book a table"), heard.count("that is a problem")) == (2, 2)


@pytest.mark.parametrize("draft", ["right", "wrong", "none"])
def test_a_draft_saves_passes_and_never_changes_the_words(draft, monkeypatch):
    model, passes = engine("recogniser", "whisper")._model, []
    task, encoded = model.task("en", "transcribe"), model.encode(padded(SENTENCES[0]))
    drafts = {"right": encoded, "wrong": model.encode(padded(SENTENCES[1]))}
    guess = model.read(drafts[draft], task, [], []).draft if draft in drafts else []
    decoder = model._runtime._decoder
    run = decoder.run
    monkeypatch.setattr(decoder, "run", lambda *given: passes.append(1) or run(*given))
    assert words(model.text(model.read(encoded, task, [], guess).tokens)) == words(SENTENCES[0])
    assert (len(passes) <= 3) == (draft == "right")


@pytest.mark.parametrize("sound", ["silence", "hum", "clicks"])
def test_no_words_are_invented(sound):
    audio = room(1.5)
    if sound == "hum":
        audio += 0.05 * np.sin(2 * np.pi * 100 * np.arange(len(audio)) / 16000).astype(np.float32)
    if sound == "clicks":
        audio[::6000] = 0.8
    assert transcribed(audio) == ""


def test_expected_words_do_not_replace_one_that_was_clearly_said():
    assert words(transcribed(padded("Tomorrow."), expected=("Stop", "No", "Yes"))) == "tomorrow"


@both_runtimes
@pytest.mark.parametrize("text", ["No, Monday.", "Yes, please.", "Right, stop."])
def test_an_expected_word_does_not_swallow_the_one_after_it(name, text):
    audio = np.concatenate([room(0.1), spoken(text), room(0.05)])
    assert transcribed(audio, name, expected=LIKELY) == transcribed(audio, name) != ""


def test_an_expected_word_is_confirmed_without_being_read_over_and_over(monkeypatch):
    decoder, passes = engine("recogniser", "whisper")._model._runtime._decoder, []
    run = decoder.run
    monkeypatch.setattr(decoder, "run", lambda *given: passes.append(1) or run(*given))
    transcribed(audio := padded("Yes."))
    unprimed = len(passes)
    assert transcribed(audio, expected=LIKELY) == "Yes."
    assert 1 <= len(passes) - 2 * unprimed <= 6


def test_an_unknown_language_is_named():
    with pytest.raises(EngineError, match="'xx'"):
        asyncio.run(engine("recogniser", "whisper").open("xx").flush())


def test_a_loop_is_cut_but_true_repetition_survives():
    phrase = [1, 2, 3, 4, 5]
    assert without_loops([(0.0, phrase * 6)], 3.0, ran_to_limit=False) == phrase
    assert without_loops([(0.0, phrase), (1.0, phrase)], 3.0, ran_to_limit=False) == phrase
    assert without_loops([(0.0, phrase), (2.9, [8, 9])], 3.0, ran_to_limit=False) == phrase
    assert without_loops([(0.0, [7] * token_limit(1))], 1.0, ran_to_limit=True) == [7]
    assert without_loops([(0.0, [7, 7, 7, 7])], 2.0, ran_to_limit=False) == [7, 7, 7, 7]


def test_reading_a_sound_again_is_told_from_a_true_repetition_by_where_the_decoder_looks():
    twice = [0, 1, 2, 3, 4, 1, 2, 3]
    assert reread_from(twice, [0, 10, 20, 30, 40, 11, 20, 29]) == 5
    assert reread_from(twice, [0, 10, 20, 30, 40, 50, 60, 70]) is None
    assert reread_from([0, 1, 2, 3, 4, 9, 2, 3, 4], [0, 10, 20, 30, 40, 10, 20, 30, 40]) == 5
    rests_on_the_last_word = [0, 120, 137, 152, 179, 110, 120, 110, 120, 137, 152]
    assert reread_from([0, 1, 2, 3, 4, 5, 90, 90, 1, 2, 3], rests_on_the_last_word) == 8
    assert reread_from([0, 7, 7, 7, 7], [0, 10, 25, 40, 55]) is None
    assert reread_from([0, 7, 8, 7, 8, 7, 8, 7, 8], [0, *[159] * 8]) is None


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("Savings, savings.", True),
        ("We close at 5 pm. 5 pm", True),
        ("Ask the specialist, specialist special", True),
        ("I I would like a table.", False),
        ("Day after day.", False),
        ("", False),
    ],
)
def test_a_repeat_at_the_end_is_noticed(text, repeats):
    assert ends_in_repeat(text) is repeats


def test_last_words_that_are_really_said_twice_are_written_twice():
    audio = np.concatenate([spoken("That is all, thank you."), room(0.2), spoken("Thank you.")])
    assert words(transcribed(audio)) == "that is all thank you thank you"


def test_a_phrase_that_is_really_said_twice_is_written_twice():
    audio = np.concatenate([padded("Call me back."), padded("I said, call me back.")])
    assert words(transcribed(audio)) == "call me back i said call me back"


def test_a_pass_that_is_stopped_runs_no_further_and_the_next_is_whole():
    model, stop = engine("recogniser", "whisper")._model, Stop()
    encoded = model.encode(padded(SENTENCES[0]), stop)
    stop.set()
    with pytest.raises(Exception, match="terminate"):
        model.read(encoded, model.task("en", "transcribe"), [], [])
    assert words(transcribed(padded(SENTENCES[0]))) == words(SENTENCES[0])


@pytest.mark.parametrize(
    "digits", ["two, two, two, two", "two, three, three, three", "one, nine, nine, nine"]
)
def test_repeated_digits_are_neither_lost_nor_added(digits):
    figures = "".join(str({"one": 1, "two": 2, "three": 3, "nine": 9}[word]) for word in digits.split(", "))
    assert "".join(filter(str.isdigit, transcribed(padded(f"It is {digits}.")))) == figures
