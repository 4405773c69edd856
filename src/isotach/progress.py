"""Progress of long work, on standard error: a bar on a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from io import TextIOWrapper

from tqdm.auto import tqdm

from isotach.errors import without_secrets

SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, description: str, total: int | None) -> None:
        self.description, self.total, self.done = description, total, 0
        self.started = self.last_line = time.monotonic()
        self.bar = tqdm(
            desc=description,
            total=total,
            disable=None if is_first_rank() else True,
            leave=False,
            delay=0.5,
        )

    def advance(self, remark: str = "") -> None:
        self.done += 1
        self.bar.set_postfix_str(remark, refresh=False)
        self.bar.update()
        now = time.monotonic()
        if self.bar.disable and now - self.last_line > SECONDS_BETWEEN_LINES:
            self.last_line = now
            count = f"{self.done}/{self.total}" if self.total else self.done
            say(f"{self.description}: {count} {now - self.started:.0f} s {remark}")

    def close(self) -> None:
        self.bar.close()


def tracked[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    progress = Progress(description, len(items))
    try:
        for item in items:
            yield item
            progress.advance()
    finally:
        progress.close()


def print_any_text() -> None:
    """A Windows pipe cannot encode "≥", and that is no reason to lose a finished job's table."""
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="replace")


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_first_rank():
        tqdm.write(without_secrets(message), file=sys.stderr)
