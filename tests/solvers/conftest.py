import pytest
import torch

import gcs_ray
from gcs_ray import Fit, Keys
from gcs_ray.operators import Dense, Domain, Downsample, Identity, as_basis, sampling

# widths, end, biases, measurement
CASES = [
    ([6, 60, 70, 96], "linear", False, "dct"),
    ([5, 33, 41, 29, 50, 64], "linear", True, "dft"),
    ([7, 50, 45, 64], "sigmoid", True, "bernoulli"),
    ([4, 30, 64], "sigmoid", False, "identity"),
    ([3, 64], "relu", False, "identity"),
    ([11, 64], "linear", True, "gaussian"),
    ([9, 40, 64], "relu", True, "complex"),
    ([6, 40, 50, 64], "linear", False, "gaussian"),
    ([5, 40, 64], "linear", True, "shared"),
    ([5, 40, 64], "relu", False, "downsample"),
    ([4, 40, 64], "relu", False, "phase"),
    ([4, 40, 64], "linear", True, "complex phase"),
    ([1, 9, 64], "relu", True, "dct"),
]


def _instances(widths, final, bias, measurement, count=4, noise=0.0):
    """The decoder, the batch of problems, each trial's problem by itself, the true signals, and ten starts for each."""
    decoder = gcs_ray.prepare(gcs_ray.random_decoder(widths, final=final, bias=bias, seed=1))
    domain, m, keys = decoder.info.domain, 37, Keys.of(2, 0, range(count))
    shared = Dense(domain, keys.shared().normal(m, domain.n)[0] / m**0.5)
    operators = {
        "dct": lambda keys: sampling.uniform(as_basis("dct", domain.shape), m, keys),
        "dft": lambda keys: sampling.uniform(as_basis("dft", domain.shape), m, keys),
        "bernoulli": lambda keys: sampling.bernoulli(as_basis("dct3", domain.shape), m, keys),
        "identity": lambda _: Identity(domain),
        "shared": lambda _: shared,
        "downsample": lambda _: Downsample(Domain((8, 8)), 2),
    }
    draw = operators.get(measurement, lambda keys: sampling.gaussian(domain, m, keys, "complex" in measurement))
    truth, magnitude = decoder(keys.split("signal").normal(widths[0])), "phase" in measurement

    def problem_of(trial):
        operator = draw(own := keys.select(slice(trial, trial + 1)))
        image = operator.measure(truth[trial : trial + 1])
        image = image.abs() if magnitude else image
        error = noise / m**0.5 * own.split("noise").normal(operator.m, is_complex=image.is_complex())
        return Fit(operator, image + error, magnitude, torch.tensor([noise], dtype=torch.float64))

    parts = [problem_of(trial) for trial in range(count)]
    return decoder, parts[0].followed_by(parts[1:]), parts, truth, keys.split("starts").normal(10, widths[0])


@pytest.fixture
def instances():
    return _instances


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, case)).replace(" ", ""))
def case(request):
    return request.param
