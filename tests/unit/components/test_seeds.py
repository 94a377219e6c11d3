import numpy as np
import pandas as pd
import pytest
from scipy import stats

from laminae import Seed, UserError, splitmix64, uniform


@pytest.mark.parametrize("key", [1234567, np.uint64(1234567)])
def test_splitmix64_matches_first_output_of_reference(key):
    assert splitmix64(key, 0) == 6457827717110365317


def test_streams_are_uniform_and_independent_of_their_batch():
    streams = Seed(1).streams(range(5))
    for episodes in ([3], iter([3]), pd.Series([3]), np.uint8(3)):
        assert Seed(np.int64(1)).streams(episodes).tolist() == [streams[3]]
    assert stats.kstest([uniform(streams, 2) for _ in range(5000)], "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Seed(1.5), "key=1.5"),
        (lambda: Seed(-1).generator(), "key=-1"),
        (lambda: Seed(0).streams([0.5]), r"episodes=\[0.5\]"),
        (lambda: Seed.drawn(3), "rng=3"),
    ],
)
def test_seed_names_invalid_argument(call, message):
    with pytest.raises(UserError, match=message):
        call()
