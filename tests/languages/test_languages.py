import asyncio
import shutil
from string import Formatter

import pytest
from scenarios import STORY, replies, virtual
from speech import VOICE, engine, spoken, unstarted
from tooled import REFUND, Shop, hearing, until

from voice_server import Agent
from voice_server.errors import NoVoice
from voice_server.languages import SHIPPED, _data_of, language_of
from voice_server.settings import Settings
from voice_server.speaking.speech_text import Segmenter
from voice_server.testing import FakeChatModel, FakeRecogniser, FakeSynthesiser, live, simulate

ANSWERS = {
    "de": (
        "Ja.|Ja, bitte.|Okay, gerne",
        "Nein.|Lieber nicht.|Nein, danke",
        "Ja, aber nur zehn|Ja, wenn es geht|Ja?|Hmm",
    ),
    "es": (
        "Sí.|Sí, por favor.|Vale, adelante",
        "No.|No, gracias|Mejor no",
        "Sí, pero solo diez|Si puedo|¿Sí?|Quizás",
    ),
    "fr": (
        "Oui.|Oui, s'il vous plaît|D'accord",
        "Non.|Non merci|Surtout pas",
        "Oui, mais dix|Oui, si possible|Oui ?|Euh",
    ),
    "zh": ("是的。|好的，谢谢。|可以", "不。|不要|不用了", "好的，但是十块|可以吗？|好像不对|嗯|对不起"),
}


class Guessing(FakeRecogniser):
    def __init__(self, *guesses):
        super().__init__()
        self.guesses, self.languages = list(guesses), []

    def open(self, language, expected=(), hint=""):
        self.languages.append(language)
        return super().open(language)

    async def identify(self, audio):
        return self.guesses.pop(0) if len(self.guesses) > 1 else self.guesses[0]


@pytest.mark.parametrize("code", SHIPPED)
def test_each_file_has_every_list_and_every_phrase_with_the_same_blanks(code):
    def form(data):
        blanks = {
            name: {f for _, f, _, _ in Formatter().parse(text) if f} for name, text in data["phrases"].items()
        }
        return blanks, [set(data[table]) for table in ("cues", "listening", "values", "symbols")]

    assert form(_data_of(code)) == form(_data_of("en"))
    assert language_of(f"{code.upper()}-XX").cues.steering_in("hello") is None


@pytest.mark.parametrize("code", ANSWERS)
def test_only_a_plain_yes_is_consent(code):
    yes, no, other = (
        {language_of(code).cues.answer_in(a) for a in each.split("|")} for each in ANSWERS[code]
    )
    assert (yes, no, "yes" in other) == ({"yes"}, {"no"}, False)


@pytest.mark.parametrize(
    ("code", "written", "said"),
    [
        ("de", "Das kostet 1.250,5 €.", "Das kostet eintausendzweihundertfünfzig Komma fünf Euro."),
        ("es", "Sube un 21% a las 9:30.", "Sube un veintiuno por ciento a las nueve treinta."),
        ("fr", "Il reste 2,5% et 1 000 places.", "Il reste deux virgule cinq pour cent et 1 000 places."),
        ("zh", "2026年是¥10050和15%。", "二零二六年是一万零五十元和百分之十五。"),
        ("de", "Am 24.12.2026 ruft 0301 an.", "Am 24.12.2026 ruft null drei null eins an."),
    ],
)
def test_numbers_are_read_in_the_language(code, written, said):
    segmenter = Segmenter(code)
    assert " ".join(clause.spoken for clause in segmenter.feed(written) + segmenter.finish()) == said


@virtual
async def test_a_german_call_has_german_phrases_consent_and_backchannels():
    shop = Shop(seconds=1, language="de-AT")
    async with shop.call(
        REFUND, chat_model=FakeChatModel([STORY]), recogniser=(ear := Guessing(None))
    ) as caller:
        await caller.say("erzähl etwas.")
        await hearing(caller, "early")
        await caller.say("genau")
        await hearing(caller, "into view.")
        await caller.say("ein refund bitte.")
        await hearing(caller, "red order?")
        await caller.say("ja bitte.")
        await caller.wait()
    assert (shop.ran, set(ear.languages)) == (["refund ten"], {"de"})
    assert "Gern, einen Moment." in caller.heard and "Speak German." in shop.chat.prompts[0][0]["content"]


@virtual
async def test_a_chinese_reply_streams_from_its_first_stop_and_is_cut_between_characters():
    first, rest = "今天天气很好。", "我们一起去公园散步然后回家吃饭。"
    model, voice = FakeChatModel([[first, *rest]], token_delay=0.2), FakeSynthesiser()
    async with simulate(Agent("", language="zh"), chat_model=model, synthesiser=voice) as caller:
        await caller.say("你好")
        await until(caller, "reply_started")
        assert voice.texts[-1] == first and not caller.events("generated")
        await hearing(caller, "公园")
        caller.hang_up()
    (heard,) = replies(caller)
    assert (first + rest).startswith(heard) and len(first) < len(heard) < len(first + rest)


@virtual
async def test_auto_waits_for_enough_sure_speech_and_then_keeps_to_it():
    ear, model = Guessing(("es", 0.4), ("es", 0.4), ("fr", 0.9), ("ja", 0.99)), FakeChatModel()
    async with simulate(Agent("", language="auto"), recogniser=ear, chat_model=model) as caller:
        await caller.ask("oui")
        assert len(ear.guesses) == 4
        for _ in range(3):
            await caller.ask("je voudrais un billet pour demain matin.")
    assert [event.language for event in caller.events("language_detected")] == ["fr"]
    assert (ear.languages[0], ear.languages[-1]) == ("en", "fr") and "French" in model.prompts[-1][0][
        "content"
    ]
    assert caller.history[-2]["content"] == "je voudrais un billet pour demain matin."


def test_a_language_with_no_voice_stops_the_start_and_an_installed_one_is_found(tmp_path):
    async def start():
        async with live(Agent("", language="de"), llm_url="http://127.0.0.1:1/v1"):
            pass

    with pytest.raises(NoVoice, match=r"German.*models fetch --voice de_DE-thorsten-medium"):
        asyncio.run(start())
    piper = unstarted("synthesiser", "piper")
    shutil.copytree(piper.files()[0].path, tmp_path / "de_DE-copy-medium")
    piper._settings = Settings(cache_dir=tmp_path)
    assert [piper.voice_for(code, VOICE) for code in ("de", "en")] == ["de_DE-copy-medium", VOICE]


@pytest.mark.parametrize("name", ["whisper", "faster-whisper"])
def test_whisper_tells_the_language(name):
    found, chance = asyncio.run(
        engine("recogniser", name).identify(spoken("What time do you open on Saturdays?"))
    )
    assert found == "en" and chance > 0.7
