"""Keeps a benchmark's trials as they finish, and shows its progress."""

from collections.abc import Callable

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from voice_server.plain_text import one_line

from .figures import figures_of
from .report import Run
from .trials import Trial


class TrialLog:
    """The runs so far, each with its trials and a progress bar."""

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._console = console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self.progress = Progress(*columns, console=console, disable=not console.is_terminal)

    @property
    def runs(self) -> list[Run]:
        return [run | {"figures": figures_of(run["trials"])} for run in self._runs if run["trials"]]

    def tell(self, text: str) -> None:
        self._console.print(one_line(text))

    def begin(self, target: str, scenario: str, meaning: str, count: int) -> Callable[[Trial], None]:
        """Start a run, and return the function that takes its trials."""
        trials: list[Trial] = []
        self._runs.append({"target": target, "scenario": scenario, "meaning": meaning, "trials": trials})
        bar = self.progress.add_task(scenario, total=count)

        def add(trial: Trial) -> None:
            trials.append(trial)
            self.progress.advance(bar)
            self.tell(f"{target}, {scenario} {len(trials)}/{count}: {_in_words(trial)} [{trial['clip']}]")

        return add


def _in_words(trial: Trial) -> str:
    times = [f"{name[:-3]} {value:.0f} ms" for name, value in trial.items() if isinstance(value, float)]
    facts = [name for name, value in trial.items() if value is True]
    return f"{', '.join(times + facts).replace('_', ' ') or 'failed'} {trial.get('error', '')}".strip()
