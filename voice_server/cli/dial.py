"""`voice-server dial`: has a running server place a phone call."""

import json
import time
from contextlib import suppress

import httpx2
from pydantic import SecretStr

from voice_server.cli.printing import describe, print_line
from voice_server.errors import VoiceServerError
from voice_server.transports.call_host import RING_SECONDS

POLL_SECONDS = 0.3


def dial_out(destination: str, url: str, via: str | None, key: SecretStr | None) -> None:
    """Ask the server to ring a destination, and print the conversation until it ends. Ctrl-C hangs up."""
    try:
        base_url = url if "://" in url else f"http://{url}"
        headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        with httpx2.Client(
            base_url=base_url, headers=headers, trust_env=False, timeout=RING_SECONDS + 30
        ) as http:
            print_line(f"Dialling {destination}.")
            response = http.post("dial", json={"to": destination, "via": via and via.lower()})
            if response.status_code != 201:
                raise VoiceServerError(_cause(response))
            print_line(f"Answered. This is call {(call_id := response.json()['id'])}.")
            try:
                _follow(http, call_id)
            except KeyboardInterrupt:
                http.delete(f"calls/{call_id}")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise VoiceServerError(
            f"Cannot reach {url}: {error or type(error).__name__}. Is voice-server serve running?"
        ) from None


def _follow(http: httpx2.Client, call_id: str) -> None:
    seen = 0
    while True:
        for line in (
            http.get(f"calls/{call_id}/events", params={"seen": seen}).raise_for_status().iter_lines()
        ):
            seen += 1
            if text := describe(event := json.loads(line)):
                print_line(text)
            if event["type"] == "call_ended":
                return
        time.sleep(POLL_SECONDS)


def _cause(response: httpx2.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(response.json()["detail"])
    return f"The server answered {response.status_code} {response.reason_phrase}."
