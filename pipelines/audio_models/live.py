"""OpenAI's Live protocol. What the model delegates goes to our reasoner, and comes back as commentary."""

import base64
import json
from collections.abc import AsyncGenerator

from voice_server.audio.convert import Converter
from voice_server.audio.frames import AGENT_RATE, CALLER_RATE, Samples, to_pcm16
from voice_server.audio.pcm import PcmReader
from voice_server.conversation.prompt_notes import as_notes
from voice_server.engines.protocols import GO_ON, OPENING
from voice_server.engines.usage import record_usage
from voice_server.journal import events
from voice_server.speaking.audio_model import AudioModelContext, Part
from voice_server.store.records import TaskRecord

from .connection import Json
from .full_duplex import FullDuplexModel

DEFAULT_MODEL = "gpt-live-1.2"
MOST_MESSAGES, LONGEST_NOTE = 128, 1500  # the protocol allows 500 tokens
DELEGATE = "Delegate whatever needs one of these tools, and never guess its result: {names}."
NO_TOOLS = "There is nobody to delegate to. Say that you cannot do that."


class LiveModel(FullDuplexModel):
    """A model behind OpenAI's Live protocol."""

    def __init__(self, context: AudioModelContext) -> None:
        super().__init__(context, f"{context.active.settings.audio_model_url}/live/sessions")
        self._model, self._billed_seconds = self._settings.audio_model or DEFAULT_MODEL, 0.0
        self._converter, self._pcm = Converter(AGENT_RATE), PcmReader()
        self._delegated: dict[str, TaskRecord] = {}  # by the delegation's id
        self._last_turn = ""
        self._early_delegation: str | None = None  # it came before the turn had ended here
        self._turn_is_open = False
        self._was_handled = False  # the last turn was, by a hook or as a word about a task

    def retell(self, reply: int, words: str) -> AsyncGenerator[Part] | None:
        for name, task in self._delegated.items():
            if self.is_up and task.result and words.endswith(task.result):
                self._unclaimed = None
                self._append("commentary", self._delegated.pop(name).result, name)
                return self.respond(reply, "")
        return None

    def _open(self) -> None:
        history, voice = self.context.history, self._settings.audio_model_voice
        said = [each for each in as_notes(history.prompt()[1:]) if each not in (OPENING, GO_ON)]
        names = ", ".join(spec.name for spec in self.context.tasks.tools)
        self._pcm, self._billed_seconds = PcmReader(), 0.0
        self._delegated.clear()
        delegate = DELEGATE.format(names=names) if names else ""
        session: Json = {
            "model": self._model,
            "instructions": f"{history.instructions}\n\n{delegate}".strip(),
            "audio": {"format": {"type": "audio/pcm", "rate": AGENT_RATE}}
            | ({"output": {"voice": voice}} if voice else {}),
            "input": [
                {"role": each["role"], "content": [{"text": each["content"]}]}
                for each in said[-MOST_MESSAGES:]
            ],
            "delegation": {"type": "client"},
        }
        self.send({"type": "session.start", "session": session})

    def _send_audio(self, samples: Samples) -> None:
        audio = base64.b64encode(to_pcm16(self._converter.convert(samples, CALLER_RATE)).data).decode()
        self.send({"type": "session.input_audio.append", "audio": audio})

    def _inform(self, text: str) -> None:
        self._append("thinking", text, None)

    def _append(self, kind: str, text: str, delegation: str | None) -> None:
        if self.is_up and text:
            self.send(
                {
                    "type": f"session.{kind}.append",
                    "content": text[:LONGEST_NOTE],
                    "delegation_id": delegation,
                }
            )

    def _take(self, message: str | bytes) -> None:
        match json.loads(message):
            case {"type": "session.started"}:
                self._ready()
            case {"type": "session.output_audio.delta", "delta": str(audio)}:
                self._play(self._pcm.read(base64.b64decode(audio)))
            case {"type": "session.output_transcript.delta", "delta": str(words)}:
                self._write(words)
            case {"type": "session.delegation.created", "delegation": {"id": str(name)}}:
                self._early_delegation = name
                if not (self._turn_is_open and self.context.tasks.enabled):
                    self._delegate()
            case {"type": "session.usage.updated", "usage": usage}:
                self._record(usage)
            case {"type": "session.closed", "reason": reason} as closed:
                self.reconnect(f"It closed the session: {str(reason)[:40]}.")
                self._record(closed["usage"])
            case {"type": "error", "error": dict(error)}:
                self._take_error(error)

    def _record(self, usage: Json) -> None:
        """Record what a session's running total has grown by."""
        if (more := float(usage["seconds"]) - self._billed_seconds) > 0:
            self._billed_seconds += more
            record_usage(events.Usage("audio_model", f"openai/{self._model}", audio_seconds=more))

    def _delegate(self) -> None:
        """Start a task for the model's delegation. That holds no request, so it is the caller's last turn."""
        name, self._early_delegation = self._early_delegation, None
        tasks = self.context.tasks
        if name and not tasks.enabled:
            self._append("commentary", NO_TOOLS, name)
        elif name and self._last_turn and not self._was_handled and (task := tasks.delegate(self._last_turn)):
            self._delegated[name] = task

    def read(self, event: events.Event) -> None:
        super().read(event)
        match event:
            case events.SpeechStarted() if self._was_handled or not self._early_delegation:
                self._turn_is_open, self._early_delegation = True, None
            case events.TurnEnded(
                text=text
            ):  # it counts as handled until it is routed, which a hook may prevent
                self._last_turn, self._was_handled = text, True
                self._turn_is_open = self.context.tasks.enabled
            case events.Routed() | events.TurnDropped():
                self._was_handled = (
                    event.route != "chat" if isinstance(event, events.Routed) else self._was_handled
                )
                self._turn_is_open = False
                self._delegate()
            case events.HandedOver():
                self._append("instructions", self.context.history.instructions, None)
            case events.TaskProgress(text=text):
                for name in [name for name, task in self._delegated.items() if task.id == event.task]:
                    self._append("thinking", text, name)
            case events.TaskChanged(status=status, result="") if status != "working":
                for name in [name for name, task in self._delegated.items() if task.id == event.task]:
                    del self._delegated[name]
                    self._append("thinking", f"Not done: the task was {status}.", name)
