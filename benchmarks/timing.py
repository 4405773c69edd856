import re
import time
from pathlib import Path

import numpy as np


def median_time(repeats, function, *arguments, **options):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return np.median(seconds), result


def peak_gigabytes():
    """Of this process alone. `resource` would also count the process that started it."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def print_header(*names):
    print("| " + " | ".join(names) + " |\n" + "|---" * len(names) + "|", flush=True)
