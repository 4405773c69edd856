import time

import numpy as np


def median_time(repeats, function, *arguments, **options):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return np.median(seconds), result


def print_header(*names):
    print("| " + " | ".join(names) + " |\n" + "|---" * len(names) + "|", flush=True)
