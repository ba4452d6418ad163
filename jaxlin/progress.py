"""A progress bar for calls that turn out to be long."""

import sys
import threading
import time
from typing import Any, Self

from jaxlin import parallel

# Shorter calls never show a bar, nor import it.
QUIET_SECONDS = 1.5


class Progress:
    """Counts finished lanes, in fractions where a lane is long."""

    def __init__(self, total: float, show: bool | str) -> None:
        interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        wait = {
            True: 0.0,
            False: float("inf"),
            "auto": QUIET_SECONDS if interactive else float("inf"),
        }
        self.total, self.done, self.show_at = total, 0.0, time.monotonic() + wait[show]
        self.insists = show is True
        self.bar: Any = None
        self.lock = threading.Lock()

    def advance(self, lanes: float) -> None:
        """Called between compiled calls, from any thread, so it is also where they stop."""
        parallel.checkpoint()
        with self.lock:
            self._advance(lanes)

    def _advance(self, lanes: float) -> None:
        self.done = min(self.done + lanes, self.total)
        if self.bar is not None:
            self.bar.update(self.done - self.bar.n)
        elif time.monotonic() >= self.show_at and (self.insists or self.done < self.total):
            from tqdm import tqdm

            layout = "jaxlin {percentage:3.0f}%|{bar}| {remaining} left"
            self.bar = tqdm(total=self.total, initial=self.done, bar_format=layout, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()
