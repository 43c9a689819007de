"""Both machines against a world that judges answers at random and late, and cuts any reply."""

from dataclasses import replace
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from voice_server.floor import actions, questions
from voice_server.floor.floor import decision, step
from voice_server.floor.policy import Policy
from voice_server.floor.state import Floor
from voice_server.journal import asking, events

POLICY = Policy(0.6, 1.2, duplex=True)
TEXT = "Refund ten dollars?"
VERDICTS = st.sampled_from(["yes"] * 6 + ["unclear", "no", "change", "answer", "other"])
MOVES = st.one_of(
    st.tuples(st.sampled_from(["ask", "play", "ring", "speak", "pause", "type", "hear_all"])),
    st.tuples(st.sampled_from(["ask", "hear_all", "whole_turn"])),
    st.tuples(st.just("judge"), VERDICTS, st.sampled_from([0, -1])),
    st.tuples(st.sampled_from(["say", "notify", "withdraw", "press_old_button", "fail"])),
)


class World:
    """It keeps its own account of what the caller has heard and said, and checks each consent against it."""

    def __init__(self):
        self.floor, self.state, self.now = Floor(POLICY), questions.Questions(), 0.0
        self.journal, self.actions, self.queue = [], [], []
        self.numbers = count(1)
        self.live = self.question = self.transcribing = None
        self.speech_began, self.typed_at = None, []
        self.turns, self.unjudged = {}, []  # by number: when each began, and how it was judged
        self.consents = 0
        self.send(events.CallConnected())

    def send(self, *batch):
        self.now += 0.1
        self.queue += batch
        while self.queue:
            self.journal.append(event := replace(self.queue.pop(0), at=self.now))
            before, (self.floor, for_floor) = self.floor, step(self.floor, event)
            self.queue += filter(None, [decision(before, self.floor)])
            self.state, for_questions = questions.step(self.state, self.floor, event)
            self.actions += for_floor + for_questions
            for action in for_floor + for_questions:
                self.perform(action)

    def perform(self, action):
        match action:
            case actions.Transcribe(revision):
                self.transcribing = revision
            case actions.EndTurn(turn, text, source):
                began = self.typed_at.pop(0) if source == "text" else self.speech_began
                self.speech_began = self.speech_began if source == "text" else None
                self.turns[turn] = {"began": began, "verdict": None}
                self.unjudged.append(turn)
                self.queue.append(events.TurnEnded(turn, text, source))
            case actions.ReopenTurn(turn):
                self.speech_began = self.turns.pop(turn)["began"]
                self.unjudged = [each for each in self.unjudged if each != turn]
                self.queue.append(events.TurnReopened(turn))
            case actions.Do.DROP_TURN:
                self.speech_began = None
            case actions.Release(reply):
                self.live = {"reply": reply, "words": "Okay.", "started": False}
            case actions.Say(reply, words, notice):
                self.live = {"reply": reply, "words": str(words), "started": False}
                self.queue += [events.NoticeTaken(notice, reply)] * (notice is not None)
            case actions.Cancel(reply) if self.live:
                words, self.live = self.live["words"], None
                self.queue.append(events.ReplyEnded(reply, words[:7], words[7:], cut=True))
            case questions.Offer(notice):
                self.queue.append(
                    events.SayRequested(notice.text, urgent=notice.urgent, notice=notice.number)
                )
            case questions.Close(name, consent):
                assert name == self.question["id"], "a question was closed twice"
                assert consent != "button"
                if consent == "voice":
                    self.check_consent()
                self.question = None

    def check_consent(self):
        heard_at, agreed_in = self.question["heard_at"], self.question["agreed_in"]
        assert heard_at is not None and agreed_in, "consent to a question that was not heard"
        assert self.turns[max(self.turns)]["verdict"] == "yes", "the last word was no yes"
        assert all(turn <= self.question["after_turn"] for turn in self.unjudged), "a turn was still unjudged"
        assert self.speech_began is None and not self.typed_at, "consent during a turn"
        self.consents += 1

    def ask(self):
        if not self.question:
            self.question = {"id": f"q{(number := next(self.numbers))}", "heard_at": None, "agreed_in": None}
            self.question["after_turn"] = self.floor.turns
            self.send(asking.QuestionAsked(self.question["id"], "task", TEXT, "consent", number, 30))

    def play(self):
        if not (live := self.live) or self.floor.state == "held":
            return
        question = self.question or {"agreed_in": None}
        if not live["started"]:
            live["started"] = True
            if not question["agreed_in"]:
                question["heard_at"] = None
            self.send(events.ReplyStarted(live["reply"], True))
        else:
            self.live = None
            if live["words"] == TEXT:
                question["heard_at"] = self.now + 0.1
            self.send(events.ReplyEnded(live["reply"], live["words"], "", cut=False))

    def ring(self):
        if dues := [
            due for due in (self.floor.due, questions.due(self.state, self.floor)) if due is not None
        ]:
            self.now = max(self.now, min(dues))
            self.send(events.TimerFired(min(dues)))

    def hear_all(self):
        for move in (self.play, self.play, self.ring, self.play, self.play):
            move()

    def speak(self):
        if not self.floor.talking:
            self.speech_began = self.speech_began or self.now + 0.1
            self.send(events.SpeechStarted(self.floor.revision + 1, self.now + 0.1))

    def pause(self):
        if self.floor.talking:
            self.send(events.SpeechPaused(self.floor.revision, self.now))
        if (revision := self.transcribing) is not None:
            self.transcribing = None
            self.send(events.Transcript(revision, "words", True))

    def whole_turn(self):
        for move in (self.speak, self.pause, self.ring):
            move()

    def fail(self):
        if self.floor.talking:
            self.send(
                events.SpeechPaused(self.floor.revision, self.now),
                events.TranscriptFailed(self.floor.revision),
            )

    def type(self):
        self.typed_at.append(self.now + 0.1)
        self.send(events.TextReceived("typed"))

    def judge(self, verdict, which=0):
        """Judges the oldest turn that waits, or lets the newest overtake it."""
        if not self.unjudged:
            return
        turn = self.turns[number := self.unjudged.pop(which)]
        turn["verdict"] = verdict
        if question := self.question:
            heard_at = question["heard_at"]
            in_time = heard_at is not None and turn["began"] >= heard_at - questions.ONSET_ERROR_SECONDS
            question["agreed_in"] = verdict == "yes" and (question["agreed_in"] or (in_time and number))
            self.send(asking.AnswerJudged(question["id"], number, verdict))

    def say(self):
        self.send(events.SayRequested("By the way."))

    def notify(self):
        self.send(asking.NoticeAdded(next(self.numbers), "other", "Your parcel has come.", "result"))

    def withdraw(self):
        if self.question:
            self.send(asking.QuestionWithdrawn(self.question["id"]))

    def press_old_button(self):
        self.send(asking.ApprovalPressed("an earlier one", approved=True))

    def calm_down(self):
        for _ in range(25):
            self.pause()
            self.hear_all()


def replayed(journal):
    floor, state, performed = Floor(POLICY), questions.Questions(), []
    for event in journal:
        floor, for_floor = step(floor, event)
        state, for_questions = questions.step(state, floor, event)
        performed += for_floor + for_questions
    return performed


def test_no_consent_to_an_unheard_question_none_stays_open_and_a_replay_acts_the_same():
    consents = []

    @settings(max_examples=600, derandomize=True, deadline=None)
    @given(st.lists(MOVES, max_size=12), st.lists(MOVES, max_size=4), st.lists(MOVES, max_size=8))
    def converse(before, between, after):
        world = World()
        asked, agreed = [("ask",), ("hear_all",)], [("whole_turn",), ("judge", "yes")]
        for name, *arguments in [*before, *asked, *between, *agreed, *after]:
            getattr(world, name)(*arguments)
        world.calm_down()
        assert world.question is None and world.state.open is None
        assert world.state.notices.waiting == ()
        assert replayed(world.journal) == world.actions
        consents.append(world.consents)

    converse()
    assert 50 < sum(map(bool, consents)) < len(consents) - 50  # both outcomes were tried often
