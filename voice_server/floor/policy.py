"""The numbers that set one pipeline's turn-taking apart from another's."""

from dataclasses import dataclass

BREATHS_IN_A_ROW = 2  # that a wait grows by at most, so that a rustle which goes on still gets an answer


@dataclass(frozen=True)
class Policy:
    """The floor's settings for one agent. Times are in seconds. Stored journals hold these fields."""

    shortest_wait: float  # silence that ends a turn which is surely over
    longest_wait: float  # and one which surely is not
    works_early: bool = True  # recognise and prepare the reply during the wait
    lead: float = 0.6  # how long before the wait ends the reply is begun
    keeps_guesses: bool = False  # such a reply outlives more sound that brings no new words
    breath_wait: float = 0.0  # the silence that must follow a breath in the pause
    duplex: bool = False  # sound over the agent is judged, instead of stopping it
    hold_after: float = 0.53  # an overlap that is undecided for this long pauses the agent
    verdict_time: float = 0.15  # unless the sound has stopped, and its words are about to be known
    give_way: float = 0.6  # speech this soon after a reply's first sound continues the same turn
    longest_turn: float = 60.0  # after this long without a word in edgeways, the agent insists
    murmur_every: float | None = None
    idle_timeout: float | None = None
    least_wait: float = 0.0  # the agent's own: no judgement, and no client, ends a turn on less silence
    manual: bool = False  # the caller is heard only while their button is down

    @property
    def silence_before_recognition(self) -> float:
        """How long a pause's words are put off, without `works_early` or after a failure."""
        return max(self.least_wait, 0.0 if self.works_early else self.shortest_wait)

    def wait(self, doubt: float, breath: float | None = None, patience: float = 1.0) -> float:
        """Return the silence that ends a turn, given its doubt and when in it a breath was last heard."""
        wait = patience * (self.shortest_wait + doubt * (self.longest_wait - self.shortest_wait))
        if breath is None:
            return wait
        return min(max(wait, breath + self.breath_wait), wait + BREATHS_IN_A_ROW * self.breath_wait)
