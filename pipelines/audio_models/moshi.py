"""The protocol of Moshi and PersonaPlex: Ogg Opus both ways, and no way to put text in."""

from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, silence
from voice_server.errors import from_extra
from voice_server.speaking.audio_model import AudioModelContext

from .full_duplex import FullDuplexModel

with from_extra("moshi"):
    import sphn

HANDSHAKE, AUDIO, TEXT = 0, 1, 2
OPUS_FRAME = AGENT_RATE // 50
DEFAULT_VOICE = "NATF2.pt"
LONGEST_PROMPT = 2000  # it goes in the address


class MoshiModel(FullDuplexModel):
    """Moshi or PersonaPlex. Moshi ignores the voice and the instructions, and PersonaPlex needs them."""

    can_call_tools = False

    def __init__(self, context: AudioModelContext) -> None:
        settings, role = context.active.settings, context.active.agent.instructions[:LONGEST_PROMPT]
        parts, voice = urlsplit(str(settings.audio_model_url)), settings.audio_model_voice or DEFAULT_VOICE
        query = urlencode({"voice_prompt": voice, "text_prompt": role} | dict(parse_qsl(parts.query)))
        super().__init__(context, parts._replace(path=parts.path or "/api/chat", query=query).geturl())

    def _open(self) -> None:
        self._writer, self._reader = sphn.OpusStreamWriter(AGENT_RATE), sphn.OpusStreamReader(AGENT_RATE)
        self._converter, self._unsent_audio = Converter(AGENT_RATE), silence(0)

    def _send_audio(self, samples: Samples) -> None:
        audio = np.concatenate([self._unsent_audio, self._converter.convert(samples, CALLER_RATE)])
        while len(audio) >= OPUS_FRAME:
            if page := self._writer.append_pcm(audio[:OPUS_FRAME]):
                self.send(bytes([AUDIO]) + page)
            audio = audio[OPUS_FRAME:]
        self._unsent_audio = audio

    def _take(self, message: str | bytes) -> None:
        kind, payload = (message[0], message[1:]) if isinstance(message, bytes) and message else (None, b"")
        if kind == HANDSHAKE:
            self._ready()
        elif kind == AUDIO:
            self._play(self._reader.append_bytes(payload))
        elif kind == TEXT:
            self._write(payload.decode(errors="replace"))
