import pytest
import torch

from isotach.threads import for_each


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_every_item_is_done_once_in_the_callers_mode(two_threads):
    with torch.inference_mode():
        counts = torch.zeros(50)
        for_each(lambda k: counts[k].add_(1), range(50), counts.device)
    assert counts.tolist() == [1] * 50 and torch.get_num_threads() == 2


def test_a_jobs_error_reaches_the_caller(two_threads):
    with pytest.raises(ZeroDivisionError):
        for_each(lambda k: 1 / k, range(-5, 5), torch.device("cpu"))
    assert torch.get_num_threads() == 2
