"""What OpenAI's clients are told of the server's own faults. Some stop reading at an `error` event."""

import pytest
from openai_clients import live, realtime, said
from servers import eventually, fake_engines, fake_server, in_real_time

from voice_server import Agent
from voice_server.errors import ProviderError, StoreError
from voice_server.testing import FakeChatModel

MANUAL = {"input": {"turn_detection": None}}


def down(count):
    return [ProviderError("Its key is sk-unseen.")] * count


def words_of(response):
    return response["output"][0]["content"][0]["transcript"]


@in_real_time
async def test_a_retried_request_and_a_store_fault_send_no_error(monkeypatch, caplog):
    async def fail(*_):
        raise StoreError("The disk is full.")

    engines = fake_engines(chat_model=FakeChatModel(delay=0, failures=down(1)))
    async with fake_server(engines=engines) as http:
        monkeypatch.setattr("voice_server.store.journal_writer.JournalWriter.catch_up", fail)
        async with realtime(http) as client:
            await eventually(lambda: "The disk is full." in caplog.text)
            done = await client.ask("Hello.")
    assert (done["status"], words_of(done), client.all("error")) == ("completed", "Very well.", [])
    assert not engines.chat_model.failures


class BreaksOff(FakeChatModel):
    async def reply(self, messages):
        yield "It is late. And "
        if self.failures:
            raise self.failures.pop()


@pytest.mark.parametrize(
    ("source", "model", "failures"),
    [("chat model", FakeChatModel, 2), ("chat model", BreaksOff, 1), ("synthesiser", FakeChatModel, 1)],
)
@in_real_time
async def test_a_response_that_ends_in_the_apology_has_failed_and_the_next_has_not(source, model, failures):
    engines = fake_engines(chat_model=model(delay=0))
    async with fake_server(engines=engines, apology="Sorry,  no.") as http, realtime(http) as client:
        getattr(engines, source.replace(" ", "_")).failures += down(failures)
        failed = await client.ask("Hello.")
        following = await client.ask("Again.", output_modalities=["text"])
    assert (failed["status"], following["status"]) == ("failed", "completed") and not client.all("error")
    error = failed["status_details"]["error"]
    assert error["message"].startswith(f"The {source} failed") and "unseen" not in error["message"]
    assert words_of(failed).endswith("Sorry, no.")


@in_real_time
async def test_a_model_may_say_the_words_of_the_apology_without_having_failed():
    engines = fake_engines(chat_model=FakeChatModel(["Sorry."], delay=0))
    async with fake_server(engines=engines, apology="Sorry.") as http, realtime(http) as client:
        assert (await client.ask("Hello."))["status"] == "completed"


@in_real_time
async def test_an_item_whose_audio_is_not_recognised_is_added_and_its_transcription_has_failed():
    async with (
        fake_server(engines=(engines := fake_engines())) as http,
        realtime(http, audio=MANUAL) as client,
    ):
        engines.recogniser.failures += down(1)
        content = [{"type": "input_audio", "audio": said("hello.")}]
        item = {"id": "mine", "type": "message", "role": "user", "content": content}
        await client.send("conversation.item.create", item=item)
        failed = await client.nth("conversation.item.input_audio_transcription.failed")
    assert failed["item_id"] == client.all("conversation.item.added")[0]["item"]["id"] == "mine"
    assert not client.all("error")


@in_real_time
async def test_a_fault_that_ends_the_session_is_an_error(monkeypatch):
    async with fake_server() as http, realtime(http) as client:
        monkeypatch.setattr("voice_server.conversation.history.line_of", lambda _: 1 / 0)
        await client.add("user", "Hello.")
        await client.closed.wait()
    (error,) = client.all("error")
    assert (error["error"]["type"], error["error"]["message"]) == (
        "server_error",
        "The server had an internal error.",
    )


@in_real_time
async def test_a_live_client_gets_an_error_only_for_a_reply_that_has_failed():
    engines = fake_engines(chat_model=FakeChatModel(["Yes."], delay=0, failures=down(1)))
    async with (
        fake_server(Agent("", client_instructions="replace"), engines, apology="Sorry.") as http,
        live(http) as client,
    ):
        await client.send("session.commentary.append", content="One.", delegation_id=None)
        await eventually(lambda: client.text("session.output_transcript.delta") == "Yes.")
        assert not client.all("error")
        engines.chat_model.failures += down(2)
        await client.send("session.commentary.append", content="Two.", delegation_id=None)
        assert "chat model" in (await client.nth("error"))["error"]["message"]
