"""The floor against a world that answers its actions in any order, however late."""

from dataclasses import asdict, replace
from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from voice_server.floor import actions
from voice_server.floor.actions import Do
from voice_server.floor.floor import decision, replay, step
from voice_server.floor.policy import Policy
from voice_server.floor.state import Floor, State
from voice_server.journal import events, steering

POLICIES = st.sampled_from(
    [
        Policy(0.8, 0.8, works_early=False, longest_turn=5),
        Policy(0.6, 1.2, longest_turn=5, idle_timeout=30),
        Policy(0.6, 1.2, duplex=True, murmur_every=2, longest_turn=5),
        Policy(0.6, 1.2, duplex=True, idle_timeout=30),
        Policy(0.4, 0.9, keeps_guesses=True, breath_wait=0.3, longest_turn=5),
        Policy(0.4, 0.9, keeps_guesses=True, breath_wait=0.3, duplex=True, longest_turn=5),
        Policy(3, 3, works_early=False, least_wait=3, longest_turn=20),
        Policy(0.4, 0.9, keeps_guesses=True, duplex=True, least_wait=3, murmur_every=2, idle_timeout=9),
        Policy(0.8, 0.8, works_early=False, manual=True, longest_turn=5),
        Policy(0.4, 0.9, keeps_guesses=True, duplex=True, manual=True, longest_turn=5, idle_timeout=3),
    ]
)
INTENTS = st.sampled_from(["turn", "turn", "backchannel", "echo", "no words"])
WORDS = st.sampled_from(["words", "Words.", "other words"])
MOVES = st.one_of(
    st.tuples(st.sampled_from(["toggle_speech", "ring", "play", "type", "fail", "stale"])),
    st.tuples(st.sampled_from(["toggle_speech", "ring", "play"])),
    st.tuples(st.just("final"), INTENTS, st.sampled_from([0.0, 1.0]), WORDS),
    st.tuples(st.just("stable"), INTENTS, WORDS),
    st.tuples(st.sampled_from(["breathe", "suspect"])),
    st.tuples(st.just("partial"), INTENTS),
    st.tuples(st.just("judged"), INTENTS, st.sampled_from([0.0, 3.0]), WORDS),
    st.tuples(st.just("say"), st.booleans(), st.booleans()),
    st.tuples(st.sampled_from(["press", "ask_for_answer", "discard"])),
    st.tuples(st.sampled_from(["start_turn", "end_turn", "end_turn"])),
    st.tuples(st.just("change_policy"), POLICIES),
    st.tuples(st.just("sleep"), st.sampled_from([0.1, 0.4, 2.0])),
)


class World:
    def __init__(self, policy):
        self.floor = Floor(policy)
        self.journal, self.decisions = [events.PolicyChosen(asdict(policy))], []
        self.now, self.revision, self.talking = 0.0, 0, False
        self.transcribing = None
        self.live = None  # the reply that is prepared, and whether it is an answer
        self.released = self.started = self.held = self.protected = False
        self.unanswered = self.turns = self.typed = self.typed_turns = 0
        self.hung_up, self.guessed, self.ended = False, "", ""
        self.button = None  # "down" or "up", while it has the open turn
        self.was_by_button, self.silent_since = False, 0.0
        self.send(events.CallConnected())

    def send(self, event):
        if self.hung_up:
            return
        self.now += 0.01
        self.journal.append(event := replace(event, at=self.now))
        before, (self.floor, wanted) = self.floor, step(self.floor, event)
        self.decisions += [replace(each, at=self.now) for each in [decision(before, self.floor)] if each]
        self.is_overdue = bool(before.turn and before.turn.overdue)
        if isinstance(event, steering.DiscardRequested) and not before.next_press and self.button:
            self.button = "up"
        if isinstance(event, steering.TurnStartRequested | steering.TurnEndRequested):
            self.protected &= not (before.voice and before.voice.words is None)
        for action in wanted:
            self.perform(action)
        assert self.button is None or not self.released or self.floor.voice.protected, "over the button"
        self.protected = bool(self.floor.voice and self.floor.voice.protected)
        assert self.released == (self.floor.state not in (State.IDLE, State.CALLER, State.PAUSE))
        assert self.held == (self.floor.state is State.HELD)

    def perform(self, action):
        match action:
            case actions.Transcribe(revision):
                self.transcribing = revision
            case actions.Listen(_, until):
                self.button = "down" if until == inf else "up"
            case actions.Prepare(reply) | actions.Say(reply):
                assert self.live is None, "two live replies"
                self.live = (reply, isinstance(action, actions.Prepare))
                self.released = isinstance(action, actions.Say)
                self.guessed = getattr(action, "open_turn", "")
                if getattr(action, "words", None) is actions.Phrase.APOLOGY:
                    self.unanswered = 0
            case actions.Release(reply):
                assert self.live[0] == reply and not self.released
                assert not self.talking or self.floor.voice.protected, "released over the caller"
                assert self.guessed.lower().replace(".", "") in ("", self.ended), "a guess at other words"
                self.released = True
            case actions.Cancel(reply):
                assert self.live[0] == reply and not self.protected
                self.live, self.released, self.started, self.held = None, False, False, False
            case actions.EndTurn(_, text, source):
                assert text
                if source == "speech":
                    waited = self.now - self.silent_since >= self.floor.policy.least_wait
                    assert self.button or self.is_overdue or waited, "sooner than the least wait"
                    self.was_by_button = bool(self.button)
                    self.close_turn()
                self.ended = text.lower().replace(".", "")
                self.unanswered, self.turns = self.unanswered + 1, self.turns + 1
                self.typed_turns += source == "text"
                self.transcribing = self.transcribing if source == "text" else None
            case Do.DROP_TURN:
                self.close_turn()
                self.transcribing = None
            case actions.ReopenTurn():
                assert self.turns > 0 and not self.was_by_button
                self.turns -= 1
            case Do.HOLD | Do.DUCK:
                assert self.released and not self.protected
                self.held = action is Do.HOLD
            case Do.RESUME:
                self.held = False
            case Do.HANG_UP:
                self.hung_up = True

    def close_turn(self):
        assert self.button != "down", "closed under the button"
        self.talking &= not (self.button or self.floor.policy.manual)
        self.button = None

    def start_turn(self):
        self.send(steering.TurnStartRequested())

    def end_turn(self):
        self.send(steering.TurnEndRequested())

    def change_policy(self, policy):
        self.send(events.PolicyChosen(asdict(policy)))

    def toggle_speech(self):
        if self.floor.policy.manual and not self.floor.turn:
            return
        self.silent_since = self.now
        self.talking, self.revision = not self.talking, self.revision + (not self.talking)
        self.send((events.SpeechStarted if self.talking else events.SpeechPaused)(self.revision, self.now))

    def final(self, intent="turn", doubt=0.0, words="words"):
        if (revision := self.transcribing) is not None:
            self.transcribing = None
            self.send(events.Transcript(revision, "" if intent == "no words" else words, True, intent, doubt))

    def judged(self, intent, wait, words):
        """A streaming recogniser's verdict on a pause, which it may change until the turn is closed."""
        has_final = self.floor.turn and self.floor.turn.transcript
        if (revision := self.revision if has_final else self.transcribing) is not None:
            self.send(events.EndOfTurnJudged(revision, wait))
            self.transcribing = revision
            self.final(intent, 0.0, words)

    def partial(self, intent):
        if self.talking:
            self.send(events.Transcript(self.revision, "some", False, intent))

    def stable(self, intent, words):
        if self.talking:
            self.send(events.Transcript(self.revision, words, False, intent, 0.0, stable=True))

    def breathe(self):
        if not self.talking:
            self.send(events.BreathHeard(self.revision))

    def suspect(self):
        self.send(events.InterruptionSuspected(self.revision))

    def fail(self):
        if (revision := self.transcribing) is not None:
            self.transcribing = None
            self.send(events.TranscriptFailed(revision))

    def stale(self):
        before = self.floor
        for event in (
            events.ReplyStarted(-1, True),
            events.ReplyEnded(-1, "", "", False),
            events.TimerFired(-1),
        ):
            self.send(event)
        assert self.floor == before

    def ring(self):
        if (due := self.floor.due) is not None:
            self.now = max(self.now, due)
            self.send(events.TimerFired(due))

    def play(self):
        if not self.released or self.held:
            return
        reply, answers = self.live
        if not self.started:
            self.started, self.unanswered = True, 0 if answers else self.unanswered
            self.send(events.ReplyStarted(reply, answers))
        else:
            self.live, self.released, self.started, self.protected = None, False, False, False
            self.send(events.ReplyEnded(reply, "heard", "", False))

    def type(self):
        self.typed += not self.hung_up
        self.send(events.TextReceived("typed"))

    def say(self, interruptible, urgent):
        self.send(events.SayRequested("notice", interruptible, urgent))

    def press(self):
        self.send(events.KeysPressed("1"))

    def ask_for_answer(self):
        self.send(steering.AnswerRequested())

    def discard(self):
        if not (self.floor.turn and self.floor.turn.reopened):
            self.send(steering.DiscardRequested())

    def sleep(self, seconds):
        self.now += seconds

    def calm_down(self):
        if self.talking:
            self.toggle_speech()
        for _ in range(300):
            if self.floor.state is State.IDLE or self.hung_up:
                return
            self.ring()
            self.final()
            self.play()
        raise AssertionError(f"wedged: {self.floor}")


@settings(max_examples=1800, derandomize=True, deadline=None)
@given(POLICIES, st.lists(MOVES, min_size=15, max_size=60))
def test_one_live_reply_no_wedge_every_turn_answered_and_the_journal_replays(policy, moves):
    world = World(policy)
    for name, *arguments in moves:
        getattr(world, name)(*arguments)
    world.calm_down()
    assert world.live is None
    assert world.hung_up or (world.unanswered, world.floor.waiting, world.floor.turn) == (0, (), None)
    assert world.typed_turns == world.typed
    assert replay(world.journal) == world.decisions
