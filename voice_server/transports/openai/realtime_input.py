"""A Realtime session's input buffer, and the events that tell of the caller's speech."""

from collections import deque

from voice_server.audio.buffer import SampleBuffer
from voice_server.audio.frames import CALLER_RATE, Samples
from voice_server.conversation.history import turn_key
from voice_server.errors import EngineError
from voice_server.journal import events
from voice_server.journal.steering import HistoryEdited
from voice_server.transports.pacer import MOST_SECONDS, AudioPacer
from voice_server.transports.sockets import disclosed

from .realtime_items import Item, Items
from .session import Session
from .wire import Refusal, new_id


class Input:
    """The input audio buffer, which passes audio to the call and reports the caller's turns as items."""

    def __init__(self, session: Session, items: Items) -> None:
        self.detecting = True
        self._typed: deque[Item] = deque()  # a client's own messages, on their way to being turns
        self._pacer = AudioPacer(session.call)
        self._session, self._call, self._items = session, session.call, items
        self._uncommitted = SampleBuffer()
        self._fed_seconds = self._fed_at = 0.0
        self._began = self._paused = 0.0
        self._speech_item: str | None = None  # its id, once the client has been told of it

    async def run(self) -> None:
        """Pass the audio of events on to the call, until cancelled."""
        await self._pacer.run(self._feed)

    def hear(self, samples: Samples) -> None:
        """Take audio from a WebRTC track, which already arrives in real time."""
        self._keep(samples)
        if self.detecting:
            self._feed(samples)

    def append(self, samples: Samples) -> None:
        """Take audio from an event, which may arrive faster than real time."""
        if self.detecting:
            self._pacer.add(samples)
        elif len(self._uncommitted) + len(samples) > MOST_SECONDS * CALLER_RATE:
            raise Refusal("input_audio_buffer_full", f"The buffer holds at most {MOST_SECONDS} s. Commit it.")
        self._keep(samples)

    async def take_buffer(self) -> Samples:
        """Empty the buffer and return its audio. Any turn that the floor has begun from it is discarded."""
        audio = self._uncommitted.take(len(self._uncommitted))
        self._pacer.clear()
        if self.detecting and len(audio):
            await self._call.client.discard_turn()
        return audio

    async def commit(self) -> bool:
        """Transcribe the buffer as a user's message, and return whether it had words."""
        if not len(audio := await self.take_buffer()):
            raise Refusal("input_audio_buffer_commit_empty", "The input audio buffer is empty.")
        item = self._committed("")
        try:
            text = await self.transcribe(audio)
        except EngineError as error:
            self.report_unrecognised(item, error)
            return False
        self._transcribed(item, text, len(audio) / CALLER_RATE)
        if text:
            self._items.remember(item, text)
        return bool(text)

    async def transcribe(self, audio: Samples) -> str:
        try:
            return await self._call.client.transcribe(audio)
        except Exception as error:
            raise EngineError(f"The audio was not transcribed: {error or type(error).__name__}.") from None

    def report_unrecognised(self, item: Item, error: EngineError, part: int = 0) -> None:
        failure = {"type": "transcription_error", "message": disclosed(error)}
        kind = "conversation.item.input_audio_transcription.failed"
        self._session.emit(kind, item_id=item.id, content_index=part, error=failure)

    def make_a_turn_of(self, item: Item) -> None:
        """Send a client's own message as a typed turn, which passes the author's hook and is routed."""
        text, item.unanswered = item.unanswered, ""
        self._typed.append(item)
        self._call.send(HistoryEdited(item.key, None))
        self._call.send(events.TextReceived(text))

    def read(self, event: events.Event) -> None:
        match event:
            case events.SpeechStarted(since=since) if not self._speech_item:
                self._began = since
            case events.SpeechPaused(since=since):
                self._paused = since
            # Not at the first sound: clients stop playing at this, and the sound may be an "mm-hm".
            case events.FloorChanged(state="caller" | "pause"):
                self._start_speech()
            case events.TurnDropped() if self._speech_item:
                self._stop_speech()
                self._speech_item = None
            case events.TurnEnded(source="speech", turn=turn, text=text):
                self._start_speech()
                self._stop_speech()
                self._uncommitted.clear()
                self._transcribed(self._committed(turn_key(turn)), text, self._paused - self._began)
            case events.TurnEnded(turn=turn) if self._typed:
                self._typed.popleft().key = turn_key(turn)
            case events.TurnEnded(turn=turn, text=text):
                content = [{"type": "input_text", "text": text}]
                self._items.add({"type": "message", "role": "user", "content": content}, turn_key(turn))
            case events.TurnReopened(turn=turn) if item := self._items.with_key(turn_key(turn)):
                self._items.delete(item)

    def _feed(self, samples: Samples) -> None:
        self._fed_seconds += len(samples) / CALLER_RATE
        self._fed_at = self._call.now()
        self._call.push_audio(samples)

    def _keep(self, samples: Samples) -> None:
        self._uncommitted.add(samples)
        self._uncommitted.take(max(len(self._uncommitted) - MOST_SECONDS * CALLER_RATE, 0))

    def _position_ms(self, moment: float) -> int:
        return max(round(1000 * (self._fed_seconds - max(self._fed_at - moment, 0))), 0)

    def _start_speech(self) -> None:
        if not self._speech_item:
            self._speech_item, start = new_id("item"), self._position_ms(self._began)
            self._session.emit(
                "input_audio_buffer.speech_started", item_id=self._speech_item, audio_start_ms=start
            )

    def _stop_speech(self) -> None:
        end = self._position_ms(max(self._paused, self._began))
        self._session.emit("input_audio_buffer.speech_stopped", item_id=self._speech_item, audio_end_ms=end)

    def _committed(self, key: str) -> Item:
        item_id, last = (key and self._speech_item) or new_id("item"), self._items.last
        self._speech_item = None if key else self._speech_item
        self._session.emit("input_audio_buffer.committed", item_id=item_id, previous_item_id=last and last.id)
        content = [{"type": "input_audio", "transcript": None}]
        return self._items.add({"type": "message", "role": "user", "content": content}, key, item_id)

    def _transcribed(self, item: Item, text: str, seconds: float) -> None:
        item.shown["content"][0]["transcript"] = text
        kind, place = "conversation.item.input_audio_transcription", {"item_id": item.id, "content_index": 0}
        self._session.emit(f"{kind}.delta", **place, delta=text)
        usage = {"type": "duration", "seconds": round(max(seconds, 0), 2)}
        self._session.emit(f"{kind}.completed", **place, transcript=text, usage=usage)
