"""Download with progress and retries. A file gets its name only once it is whole and checked."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pandas as pd
import pooch
import requests

from isotach.errors import InputError
from isotach.files import written_whole
from isotach.progress import say

ATTEMPTS, FIRST_PAUSE = 4, 2.0
SETTLED = pd.Timedelta("45D")  # after its end, an archive is taken to hold all of a period
Result = TypeVar("Result")


def is_cached(file: Path, period_end: pd.Timestamp) -> bool:
    """A file that was fetched while its period was still being filled is fetched again."""
    return file.exists() and file.stat().st_mtime > (period_end + SETTLED).timestamp()


def retried(action: Callable[[], Result], url: str) -> Result:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            return action()
        except Exception as error:  # each layer between here and the server has its own kinds
            cause = error.__cause__ or error
            status = (
                cause.response.status_code
                if isinstance(cause, requests.HTTPError) and cause.response is not None
                else 500
            )
            if attempt == ATTEMPTS or (status < 500 and status != 429):
                problem = next(iter(str(cause).splitlines()), repr(cause))
                raise InputError(f"{url} could not be fetched: {problem}") from error
            say(f"Trying {url} again.")
            time.sleep(FIRST_PAUSE * 2 ** (attempt - 1))
    raise AssertionError


def download(url: str, file: Path, check: Callable[[Path], object]) -> None:
    def attempt() -> None:
        with written_whole(file) as scratch:
            downloader = pooch.HTTPDownloader(
                progressbar=sys.stderr.isatty(), chunk_size=2**20, timeout=300
            )
            downloader(url, str(scratch), None)
            check(scratch)

    say(f"Fetching {file.name}")
    retried(attempt, url)
