"""The numbers that make one floor differ from another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    shortest_wait: float  # seconds of silence that end a turn which is surely over
    longest_wait: float  # and one which surely is not
    works_early: bool = True  # recognise and prepare the reply during the wait
    lead: float = 0.6  # how long before the wait ends the reply is begun

    def wait(self, doubt: float) -> float:
        return self.shortest_wait + doubt * (self.longest_wait - self.shortest_wait)
