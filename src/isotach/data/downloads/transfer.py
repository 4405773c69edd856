"""Download with progress and retries. A file gets its name only once it is whole and checked."""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pooch
import requests

from isotach.errors import InputError
from isotach.files import written_whole
from isotach.progress import say

ATTEMPTS, FIRST_PAUSE = 4, 2.0
SETTLED = pd.Timedelta("45D")  # after its end, an archive is taken to hold all of a period


def is_cached(file: Path, period_end: pd.Timestamp) -> bool:
    """A file that was fetched while its period was still being filled is fetched again."""
    return file.exists() and file.stat().st_mtime > (period_end + SETTLED).timestamp()


def extended(url: str, path: str = "", query: str = "") -> str:
    """A mirror's address may end in a query of its own, such as a token."""
    base, _, own = url.partition("?")
    query = "&".join(filter(None, (own, query)))
    return (f"{base.rstrip('/')}/{path}" if path else base) + f"?{query}" * bool(query)


def without_login_of(text: str, url: str) -> str:
    """`text` with nothing of the user, password or query of `url`, however it is quoted."""
    found = re.search(r"(?:^|://)([^/?]*:(?!//).*|[^/?]*)@", url)
    user, query = found[1] if found else "", url[found.end() if found else 0 :].partition("?")[2]
    pieces = [x for x in re.split(r"[:/?#@&=]", f"{user}:{query}") if len(x) > 3]
    for secret in sorted(
        filter(None, (user and f"{user}@", query, *pieces)), key=len, reverse=True
    ):
        for form in (secret, unquote(secret), requests.utils.requote_uri(secret)):
            text = text.replace(form, "" if secret.endswith("@") else "…")
    return text


def retried[Result](action: Callable[[], Result], url: str) -> Result:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            return action()
        except Exception as error:  # each layer between here and the server has its own kinds
            cause = error.__cause__ or error
        response = getattr(cause, "response", None)
        status = getattr(response, "status_code", 500)
        if attempt == ATTEMPTS or (status < 500 and status != 429):
            break
        say(without_login_of(f"Trying {url} again.", url))
        time.sleep(FIRST_PAUSE * 2 ** (attempt - 1))
    # Raised out here, since a traceback would show the errors before it, and they hold the url.
    problem = next(iter(str(cause).splitlines()), repr(cause))
    raise InputError(without_login_of(f"{url} could not be fetched: {problem}", url))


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
