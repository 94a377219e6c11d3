import cloudpickle
import pytest

import laminae
from laminae._execution.access_log import get_access_log


@pytest.fixture(autouse=True)
def _start_like_a_script(request):
    """Treat the test module's functions like those of a script in a new process."""
    cloudpickle.register_pickle_by_value(request.module)
    get_access_log.cache_clear()
    yield
    get_access_log.cache_clear()


@pytest.fixture
def register_task():
    """Register the task `function`, whose metric `y` is the result of `evaluate(task)`."""

    def register_task(evaluate, config_type=laminae.Config, train=lambda task: None):
        class FunctionTask(laminae.Task[config_type]):
            metrics = (laminae.Metric("y", "Y", better="higher", headline=True),)

            def train(self):
                train(self)

            def evaluate(self):
                return laminae.Result({"y": evaluate(self)})

        laminae.register("function", FunctionTask)

    return register_task
