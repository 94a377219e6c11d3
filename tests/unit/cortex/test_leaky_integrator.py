import numpy as np
import pytest

import laminae


@pytest.mark.parametrize("leak", [0, 0.25, 1])
def test_active_cells_are_those_with_the_highest_discounted_support(leak):
    selector = laminae.build("selector/leaky_integrator", cell_count=30, code_size=4, leak=leak)
    history = np.random.default_rng(0).random((12, 30)) < 0.1
    for _ in range(2):  # the second pass checks the reset
        selector.reset()
        for step, supported in enumerate(history):
            sums = (1 - leak) ** np.arange(step, -1, -1) @ history[: step + 1]
            expected = [c for c in range(30) if sums[c] > 0 and np.sum(sums > sums[c]) < 4]
            assert selector.infer(np.flatnonzero(supported)).tolist() == expected


def test_selector_has_no_distal_synapses():
    selector = laminae.build("selector/leaky_integrator")
    assert (list(type(selector.config).model_fields), selector.export()) == (["leak"], {})
