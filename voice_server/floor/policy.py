"""The numbers that set one pipeline's turn-taking apart from another's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """The floor's settings for one call. Times are in seconds. Stored journals hold these fields."""

    shortest_wait: float  # silence that ends a turn which is surely over
    longest_wait: float  # and one which surely is not
    works_early: bool = True  # recognise and prepare the reply during the wait
    lead: float = 0.6  # how long before the wait ends the reply is begun
    duplex: bool = False  # sound over the agent is judged, instead of stopping it
    hold_after: float = 0.53  # an overlap that is undecided for this long pauses the agent
    verdict_time: float = 0.15  # unless the sound has stopped, and its words are about to be known
    give_way: float = 0.6  # speech this soon after a reply's first sound continues the same turn
    longest_turn: float = 60.0  # after this long without a word in edgeways, the agent insists
    murmur_every: float | None = None
    idle_timeout: float | None = None

    def wait(self, doubt: float) -> float:
        """Return the silence that ends a turn, given the doubt that it is over."""
        return self.shortest_wait + doubt * (self.longest_wait - self.shortest_wait)
