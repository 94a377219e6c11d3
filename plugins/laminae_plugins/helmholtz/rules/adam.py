"""Adam (Kingma & Ba 2015), with a prior on the weights and a moving average of them."""

import numpy as np

from laminae import Array, kernel
from laminae_plugins.helmholtz.units import FAST_MATH_OPTIONS, ONE, ZERO

_MIN_MOMENT = np.float32(1e-15)  # prevents denormal moments, which are slow on some processors
_MIN_SECOND_MOMENT = _MIN_MOMENT * _MIN_MOMENT

BLOCK_DTYPE = np.dtype(
    [("start", np.uint64), ("stop", np.uint64), ("l1", np.float32), ("l2", np.float32)]
)
"""A range of parameters with one prior: the coefficients of |w| and of w**2 / 2."""


@kernel(**FAST_MATH_OPTIONS)
def apply_adam_step(
    parameters: Array,
    gradient: Array,
    moments: Array,
    average: Array,
    blocks: Array,
    settings: Array,
) -> None:
    """Take one step of gradient ascent in each of `blocks`, in place.

    Args:
        parameters: float32 (parameters,).
        gradient: float32 (parameters,).
        moments: The first and second moments: (2, parameters).
        average: The moving average of `parameters`.
        blocks: Records of `BLOCK_DTYPE`.
        settings: float32: the gradient's scale, the step size, beta1, beta2, epsilon, the
            weight of the new parameters in `average`, and the concavity c, which turns |w| in
            the prior into log(1 + c |w|) / c.
    """
    scale, rate, beta1, beta2, epsilon, average_weight, concavity = settings
    for block in blocks:
        l1, l2 = block.l1, block.l2
        for i in range(block.start, block.stop):
            w = parameters[i]
            l1_gradient = l1 if w > 0 else -l1 if w < 0 else ZERO
            if concavity:
                l1_gradient /= ONE + concavity * abs(w)
            g = scale * gradient[i] - l2 * w - l1_gradient
            m = beta1 * moments[0, i] + (ONE - beta1) * g
            v = beta2 * moments[1, i] + (ONE - beta2) * g * g
            moments[0, i] = m if abs(m) > _MIN_MOMENT else ZERO
            moments[1, i] = v = _MIN_SECOND_MOMENT if v < _MIN_SECOND_MOMENT else v
            parameters[i] = w = w + rate * m / (np.sqrt(v) + epsilon)
            average[i] += average_weight * (w - average[i])
