"""Against a simulated carrier, over real HTTP and a real WebSocket."""

import asyncio
from contextlib import asynccontextmanager
from itertools import groupby
from urllib.parse import parse_qsl

import numpy as np
import pytest
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from servers import eventually, fake_engines, fake_server, in_real_time, newest_journal, of_type
from websockets import InvalidStatus

from benchmarks.transports.callers import by_twilio
from benchmarks.transports.carrier import ACCOUNT, FIELDS, PUBLIC_URL, TOKEN, Carrier
from voice_server import Agent, CallError
from voice_server.errors import VoiceServerError
from voice_server.server.serving import listen
from voice_server.settings import Settings
from voice_server.testing import FakeChatModel, tones
from voice_server.transports.sockets import from_base64
from voice_server.transports.twilio import phone
from voice_server.transports.webrtc.dialler import RATE, Line

KEY = "key-of-the-twilio-tests"
TWILIO = {"twilio_auth_token": TOKEN, "public_url": PUBLIC_URL}
WEBHOOK = f"{PUBLIC_URL}/twilio/voice"


def heard(line):
    return tones.read(line.recording(), RATE)


@asynccontextmanager
async def operated(*arguments, **options):
    """Reading calls and dialling need the key."""
    async with fake_server(*arguments, api_key=KEY, **TWILIO, **options) as http:
        http.headers["Authorization"] = f"Bearer {KEY}"
        yield http


@asynccontextmanager
async def rest_api(status=201):
    app, requests = FastAPI(), []

    @app.post("/{path:path}")
    async def take(path: str, request: Request):
        requests.append(
            (path, request.headers["authorization"], dict(parse_qsl((await request.body()).decode())))
        )
        return JSONResponse({"message": "Call is not in-progress."}, status)

    with listen(Settings(port=0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", ws="none"))
        running = asyncio.create_task(server._serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            server.should_exit = True
            await running


@in_real_time
async def test_a_spoken_turn_and_keys_are_answered_in_headerless_mu_law():
    async with operated() as http:
        async with by_twilio(str(http.base_url), line := Line(), delay=0.05) as carrier:
            line.say(tones.speak("how are you?", RATE))  # from the very first frame
            await eventually(lambda: heard(line) == "Very well.")
            await asyncio.sleep(0.5)
            for digit in "1123#":
                carrier.send("dtmf", dtmf={"track": "inbound_track", "digit": digit})
            await eventually(lambda: heard(line) == "Very well. Very well.")
            carrier.send("stop", stop={})
            await carrier.closed.wait()
        journal = await newest_journal(http)
    assert [event["text"] for event in of_type(journal, "turn_ended")] == ["how are you?", "1123#"]
    assert (journal[0]["transport"], journal[0]["from_number"]) == ("twilio", FIELDS["From"])
    assert {len(from_base64(each["media"]["payload"])) for each in carrier.received if "media" in each} == {
        160
    }
    assert {each["streamSid"] for each in carrier.received} == {"MZ1"}


@in_real_time
async def test_a_barge_in_clears_the_carriers_backlog_and_the_history_holds_only_what_it_played():
    model = FakeChatModel(["one two three four five six seven eight nine.", "Yes?"], delay=0)
    async with (
        fake_server(engines=fake_engines(chat_model=model), **TWILIO) as http,
        by_twilio(str(http.base_url), line := Line()) as carrier,
    ):
        line.say(tones.speak("count please.", RATE))
        await eventually(lambda: "four" in heard(line))
        carrier.playing.clear()
        await asyncio.sleep(2.5)  # by now the server has sent it all
        line.say(tones.speak("stop talking please.", RATE))
        await eventually(lambda: any(each["event"] == "clear" for each in carrier.received))
        await asyncio.sleep(0.1)
        carrier.playing.set()
        await eventually(lambda: heard(line).endswith("Yes?"))
    assert "six" not in heard(line) and model.prompts[-1][2]["content"] in (
        "one two three",
        "one two three four",
    )


@in_real_time
async def test_the_socket_closes_only_when_the_carrier_has_played_the_goodbye_and_then_twiml_hangs_up():
    async def on_turn(text, ctx):
        ctx.call.hang_up("Thanks and goodbye.")

    async with fake_server(Agent("Be brief.", on_turn=on_turn), **TWILIO) as http:
        async with by_twilio(str(http.base_url), line := Line(), delay=1.0) as carrier:
            line.say(tones.speak("bye now.", RATE))
            await carrier.closed.wait()
        assert (await carrier.post(WEBHOOK, FIELDS)).text.endswith("</Connect><Hangup /></Response>")
    assert heard(line) == "Thanks and goodbye."


@pytest.mark.parametrize("status", [200, 400])
@in_real_time
async def test_keys_go_as_tones_and_a_transfer_goes_through_the_rest_api(status):
    async def on_turn(text, ctx):
        await ctx.call.send_keys("55")
        try:
            await ctx.call.transfer("+1 555 0123")
        except CallError as error:
            return "Refused." if "not in-progress" in str(error) else None

    async with rest_api(status) as (api, requests):
        options = TWILIO | {"twilio_api_url": api, "allowed_destinations": "+1555*"}
        async with (
            fake_server(Agent("Be brief.", on_turn=on_turn), **options) as http,
            by_twilio(str(http.base_url), line := Line()) as carrier,
        ):
            line.say(tones.speak("a person please.", RATE))
            await eventually(lambda: carrier.closed.is_set() or heard(line).endswith("Refused."))
            assert carrier.closed.is_set() == (status == 200)
    ((path, authorization, fields),) = requests
    assert path == f"2010-04-01/Accounts/{ACCOUNT}/Calls/CA1.json"
    assert from_base64(authorization.removeprefix("Basic ")).decode() == f"{ACCOUNT}:{TOKEN}"
    assert "<Dial><Number>+15550123</Number></Dial>" in fields["Twiml"]
    spectrum = np.abs(np.fft.rfft(line.recording()[: RATE // 6], RATE))
    assert (spectrum[:1000].argmax(), 1000 + spectrum[1000:].argmax()) == pytest.approx((770, 1336), abs=3)
    loud = np.abs(line.recording()[: round(0.44 * RATE)]).reshape(-1, RATE // 50).max(axis=1) > 0.1
    assert (
        sum(sounds for sounds, _ in groupby(loud)) == 2 and not loud[9:11].any()
    )  # two keys, not one long one


@in_real_time
async def test_an_outbound_call_is_answered_or_says_why_not():
    account = {
        "twilio_account_sid": ACCOUNT,
        "twilio_number": "+1 555 0199",
        "allowed_destinations": "+1555*",
    }
    agent = Agent("Be brief.", greeting="Hello from the shop.")
    async with (
        rest_api() as (api, requests),
        operated(agent, twilio_api_url=api, **account) as http,
    ):
        assert (await http.post("/dial", json={"to": "+19005550000"})).status_code == 403
        assert (
            await http.post("/dial", json={"to": "+15550123"}, headers={"Authorization": ""})
        ).status_code == 401
        carrier = Carrier(str(http.base_url), line := Line())
        busy = asyncio.create_task(http.post("/dial", json={"to": "+15550123"}))
        await carrier.post(
            (await eventually(lambda: requests))[0][2]["StatusCallback"], {"CallStatus": "busy"}
        )
        assert ((await busy).status_code, "busy" in (await busy).text) == (502, True)
        answered = asyncio.create_task(http.post("/dial", json={"to": "+15550123"}))
        fields = (await eventually(lambda: requests[1:]))[0][2]
        async with carrier.stream(await carrier.ticket(fields["Url"], Direction="outbound-api")):
            assert (await answered).status_code == 201
            await eventually(lambda: heard(line) == "Hello from the shop.")
        assert (await newest_journal(http))[0]["outbound"]
    assert (fields["To"], fields["From"], len(requests)) == ("+15550123", "+15550199", 2)


@in_real_time
async def test_nothing_starts_without_a_good_signature_and_a_fresh_token(monkeypatch):
    async def closing(parameters, **options):
        carrier = Carrier(str(http.base_url), Line())
        async with carrier.stream(parameters, **options) as socket:
            await asyncio.sleep(0.3)
            return socket.close_code

    async with fake_server() as http:
        assert (await Carrier(str(http.base_url), Line()).post(WEBHOOK, FIELDS, "")).status_code == 403
    async with operated() as http:
        carrier = Carrier(url := str(http.base_url).rstrip("/"), Line())
        assert (await http.post("/twilio/voice", data=FIELDS)).status_code == 403
        assert (await carrier.post(WEBHOOK, FIELDS, "another token")).status_code == 403
        assert (await carrier.post(f"{url}/twilio/voice", FIELDS)).status_code == 403  # signed for its Host
        with pytest.raises(InvalidStatus, match="403"):
            await closing(await carrier.ticket(), token="another token")
        assert await closing({}) == await closing({"token": "guessed"}) == 1008
        assert await closing(await carrier.ticket(), call_sid="CA2") == 1008
        assert (await http.get("/calls")).json() == []
        assert [await closing(ticket := await carrier.ticket()), await closing(ticket)] == [None, 1008]
        monkeypatch.setattr(phone, "TICKET_SECONDS", -1)
        assert await closing(await carrier.ticket()) == 1008


@pytest.mark.parametrize(
    "messages",
    [
        ["{"],
        ['{"event": "media", "media": {"payload": "not base64!"}}'],
        ['{"event": "media"}'],
        ["x" * 100_000],
        ['{"event": "new"}'] * 9000,
    ],
    ids=["json", "base64", "fields", "size", "flood"],
)
@in_real_time
async def test_a_stream_that_breaks_the_protocol_ends_cleanly_and_a_full_server_is_busy(messages):
    async with operated(max_calls=1) as http:
        carrier = Carrier(str(http.base_url), Line())
        async with carrier.stream(await carrier.ticket()) as socket:
            await asyncio.sleep(0.1)
            assert '<Reject reason="busy"' in (await carrier.post(WEBHOOK, FIELDS)).text
            await asyncio.gather(*map(socket.send, messages), return_exceptions=True)
            await carrier.closed.wait()
        assert "broke the protocol" in (await newest_journal(http))[-1]["reason"]
        assert await carrier.ticket()


@in_real_time
async def test_a_token_without_a_public_url_is_an_error_at_the_start():
    with pytest.raises(VoiceServerError, match="needs public_url"):
        async with fake_server(twilio_auth_token=TOKEN):
            pass
