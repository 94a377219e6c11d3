"""How the pool balances the jobs of one training between workers."""

import pytest

from laminae._execution.worker_pool import count_jobs_to_move


@pytest.mark.parametrize("training_seconds", [0, 0.5, 3, 9, 100])
@pytest.mark.parametrize("remaining_count", [2, 7, 20])
def test_moved_jobs_minimize_the_time_until_both_workers_end(training_seconds, remaining_count):
    def compute_end_time(moved_count):
        other_seconds = training_seconds + moved_count if moved_count else 0
        return max(remaining_count - moved_count, other_seconds)

    count = count_jobs_to_move([training_seconds + 1, 1, 1], remaining_count)
    best_time = min(map(compute_end_time, range(remaining_count + 1)))
    assert compute_end_time(count) < min(best_time + 1, remaining_count + 1e-9)


@pytest.mark.parametrize("durations", [[], [5], [0, 0], [0.001, 0.001]])
def test_no_job_moves_without_evidence_of_a_gain(durations):
    assert count_jobs_to_move(durations, 20) == 0
