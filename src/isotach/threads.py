"""Share many small jobs between the cores, where torch would share each of them poorly."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import torch


def for_each[T](job: Callable[[T], None], items: Iterable[T], device: torch.device) -> None:
    """Without gradients. Items are taken only as a core is free, so few are in memory at once."""
    cores, inference = torch.get_num_threads(), torch.is_inference_mode_enabled()
    remaining, lock = iter(items), Lock()

    def take() -> T | None:
        with lock:
            return next(remaining, None)

    def work() -> None:
        with torch.inference_mode(inference), torch.no_grad():
            while (item := take()) is not None:
                job(item)

    if device.type != "cpu" or cores == 1:
        return work()
    try:
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for worker in [pool.submit(work) for _ in range(cores)]:
                worker.result()
    finally:
        torch.set_num_threads(cores)  # threads that start later would inherit the 1
