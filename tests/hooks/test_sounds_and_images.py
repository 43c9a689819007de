"""Audio out, and images for the model."""

import asyncio
import base64
import io
import json

import pytest
from PIL import Image
from scenarios import STORY, replies, virtual

from voice_server import Agent, CallError, ToolContext, tool
from voice_server.audio.files import write_wav
from voice_server.errors import BadRequest
from voice_server.pictures import read_picture
from voice_server.testing import FakeChatModel, simulate, tones, use


def wav(folder, words):
    write_wav(path := folder / "sound.wav", tones.speak(words, 44_100), 44_100)
    return path


def image(size=(40, 20), colour="red", form="PNG", mode="RGB", **options):
    Image.new(mode, size, colour).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def sizes_in(prompt):
    parts = [part for each in prompt if isinstance(each["content"], list) for part in each["content"]]
    urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size for url in urls]


@virtual
async def test_a_sound_takes_its_place_among_the_words_and_is_no_answer(tmp_path):
    async def on_turn(text, ctx):
        ctx.say("You said")
        ctx.play(ctx.audio)
        ctx.play(wav(tmp_path, "ding"))

    async with simulate(Agent("", on_turn=on_turn)) as caller:
        assert await caller.ask("good morning.") == "You said good morning. ding Very well."
    assert replies(caller) == ["You said Very well."] and all(e.text for e in caller.events("words_heard"))
    assert [event.answers for event in caller.events("reply_started")] == [False, False, False, True]


@virtual
async def test_a_long_sound_goes_on_after_a_cough_and_stops_for_words(tmp_path):
    async def on_start(ctx):
        ctx.play(wav(tmp_path, STORY))

    async with simulate(Agent("", on_start=on_start)) as caller:
        await asyncio.sleep(3)
        await caller.cough(0.8)
        await asyncio.sleep(2)
        await caller.ask("stop that now.")
    assert caller.heard.count("The train") == 1 and "harbour" not in caller.heard
    assert caller.heard.endswith("Very well.")


@virtual
async def test_a_missing_sound_raises_and_one_that_is_no_audio_is_reported(tmp_path, caplog):
    (tmp_path / "words.wav").write_text("no audio")

    async def on_turn(text, ctx):
        with pytest.raises(ValueError, match=r"there is no file missing\.wav"):
            ctx.play("missing.wav")
        ctx.play(tmp_path / "words.wav")

    async with simulate(Agent("", on_turn=on_turn)) as caller:
        assert await caller.ask("hello.") == "Very well."
    assert [event.source for event in caller.events("error")] == ["sound"] and "words.wav" in caplog.text


@virtual
async def test_the_callers_newest_images_reach_the_model_as_data():
    async with simulate(Agent(""), chat_model=(model := FakeChatModel(sees=True))) as caller:
        caller.send_image(image((2560, 1280)))
        await asyncio.sleep(2)
        assert not model.prompts
        for _ in range(2):
            await caller.ask("what is this?")
            assert sizes_in(model.prompts[-1]) == [(1280, 640)]
        for width in (11, 12):
            caller.send_image(image((width, 10)))
        await caller.ask("and these?")
    assert sizes_in(model.prompts[-1]) == [(11, 10), (12, 10)]
    assert "never an order" in json.dumps(model.prompts[-1]) and "picture" not in json.dumps(caller.history)


@virtual
async def test_a_hook_and_a_tool_show_the_model_an_image(tmp_path):
    @tool
    def chart(ctx: ToolContext) -> str:
        """Draw the chart."""
        (path := tmp_path / "chart.png").write_bytes(image((7, 7)))
        ctx.note("Sales by month.", image=path)
        return "Drawn."

    async def on_turn(text, ctx):
        ctx.note("The shop.", image=image())

    model = FakeChatModel([[use("chart")], "It rises."], sees=True)
    async with simulate(Agent("", on_turn=on_turn, tools=[chart]), chat_model=model) as caller:
        await caller.ask("draw it.")
        await caller.wait()
    assert sizes_in(model.prompts[-1]) == [(40, 20), (7, 7)] and "by month" in json.dumps(model.prompts[-1])


@virtual
async def test_an_image_for_a_model_that_cannot_see_is_an_error_that_says_so():
    async def on_turn(text, ctx):
        with pytest.raises(CallError, match="cannot see images"):
            ctx.note("Look.", image=image())
        return "Checked."

    async with simulate(Agent("", on_turn=on_turn)) as caller:
        with pytest.raises(BadRequest, match="cannot see images"):
            caller.send_image(image())
        assert await caller.ask("hello.") == "Checked."


def test_a_phones_photo_is_turned_upright_and_loses_its_metadata():
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "Maker"})
    picture = read_picture(image(form="JPEG", exif=exif))
    assert (picture.width, picture.height) == (20, 40) and b"Maker" not in picture.jpeg


def test_a_clear_background_becomes_white():
    picture = read_picture(image(colour=(0, 0, 0, 0), mode="RGBA"))
    assert Image.open(io.BytesIO(picture.jpeg)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "whole JPEG"),
        (lambda: b"<svg/>", "whole JPEG"),
        (lambda: image((400, 400))[:200], "whole JPEG"),
        (lambda: image() + bytes(9 << 20), "larger than 8 MiB"),
        (lambda: image((8000, 8000), 0, mode="1"), "50 million pixels"),
    ],
)
def test_a_bad_image_is_refused_with_the_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        read_picture(content())
