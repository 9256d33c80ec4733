"""`sparse_gen` and `ilo`, which start from `lm`'s fit and leave the decoder's range."""

import numpy as np
import pytest
import torch
from scipy import optimize
from torch import nn

import gcs_ray
from gcs_ray import InputError
from gcs_ray.models import Split, split_count
from gcs_ray.solvers.latent.ilo import onto_l1_ball

BOTH = [{"kind": "sparse_gen"}, {"kind": "ilo"}]
DIGITS = {
    "networks": [{"kind": "pretrained", "id": "mnist-sigmoid"}],
    "measurements": [{"kind": "gaussian", "noise": 0.1}],
}


def test_with_many_measurements_both_end_below_the_representation_error(trials):
    rows = trials(**DIGITS, signals=[{"kind": "dataset"}], solvers=BOTH, m=[400], trials=2)
    assert (rows.rre < 0.6 * rows.representation_rre).all()


@pytest.mark.slow
def test_with_few_they_are_no_worse_than_lm(trials):
    signals = [{"kind": "dataset", "representation": False}]
    errors = trials(**DIGITS, signals=signals, solvers=[*BOTH, {"kind": "lm"}], m=[50], trials=8).pivot(
        index="trial", columns="solver", values="rre"
    )
    # Sparse-Gen has next to nothing to gain here, so the comparison is a paired test.
    gaps = errors[["sparse_gen", "ilo"]].sub(errors.lm, axis=0)
    assert (gaps.mean() < 2 * gaps.sem()).all() and gaps.ilo.mean() < 0


def test_a_signal_in_the_range_stays_exact(trials):
    assert trials(solvers=BOTH, m=[20]).rre.max() < 1e-9


@pytest.mark.parametrize("basis", ["pixel", "dct"])
def test_sparse_gen_meets_the_conditions_for_its_minimum(basis):
    """With a linear decoder the objective is convex."""
    rng, alpha, penalty = np.random.default_rng(0), 0.2, 0.1
    decoder, matrix, b = (
        gcs_ray.random_decoder([3, 40], final="linear"),
        rng.standard_normal((25, 40)) / 5,
        rng.standard_normal(25),
    )
    found = gcs_ray.recover(decoder, matrix, b, "sparse_gen", alpha=alpha, penalty=penalty, basis=basis, steps=800)
    weight, rows = (
        decoder.weights[0].numpy(),
        gcs_ray.operators.as_basis(basis, (40,)).forward(torch.eye(40).double()).numpy().T,
    )
    v, gradient = rows @ (found.x - weight @ found.z), 2 * matrix.T @ (matrix @ found.x - b)
    used = abs(v) > 1e-9
    assert 0 < used.sum() < 25 and abs(rows @ gradient).max() < 1.001 * alpha
    np.testing.assert_allclose((rows @ gradient)[used], -alpha * np.sign(v[used]), atol=1e-3)
    np.testing.assert_allclose(weight.T @ gradient, -2 * penalty * found.z, atol=1e-3)


def test_the_projection_onto_an_l1_ball():
    rows = torch.tensor(np.random.default_rng(0).standard_normal((2, 6)))
    inside, outside = onto_l1_ball(rows, torch.tensor([[100.0], [1.5]]))
    limit = {"type": "ineq", "fun": lambda x: 1.5 - x.sum()}
    sizes = optimize.minimize(
        lambda x: np.square(x - abs(rows[1].numpy())).sum(),
        np.zeros(6),
        bounds=[(0, None)] * 6,
        constraints=limit,
        tol=1e-14,
    ).x
    np.testing.assert_allclose([inside, outside], [rows[0], rows[1].sign().numpy() * sizes], atol=1e-5)


class WithSkip(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.last, self.first, self.middle = (
            nn.Conv2d(4, 1, 3, padding=1),
            nn.Linear(3, 32),
            nn.ConvTranspose2d(2, 4, 2, 2),
        )

    def tail(self, hidden, z):
        return self.last(hidden) + z.mean(1)[:, None, None, None]

    def forward(self, z):
        return self.tail(self.middle(self.first(z).tanh().view(-1, 2, 4, 4)).relu_(), z)


def test_any_module_is_split_before_its_layers_in_the_order_that_they_run():
    module, z, hidden = WithSkip(), torch.randn(2, 3), torch.randn(2, 32)
    decoder = gcs_ray.prepare(module, [3])
    second = Split(decoder, z, 2, {1: hidden})
    assert split_count(decoder) == 2
    torch.testing.assert_close(Split(decoder, z, 1, {}).hidden, module.first(z).tanh())
    torch.testing.assert_close(second.hidden, module.middle(hidden.view(2, 2, 4, 4)).relu().flatten(1))
    torch.testing.assert_close(
        second.decode(2 * second.hidden), module.tail(2 * second.hidden.view(2, 4, 8, 8), z).flatten(1)
    )


def test_ilo_keeps_to_its_ball_and_to_the_noise():
    decoder, b = gcs_ray.random_decoder([3, 60, 30], final="linear"), np.random.default_rng(0).standard_normal(30) / 5

    def residual(solver, **options):
        return gcs_ray.recover(decoder, None, b, solver, **options).residual * np.linalg.norm(b)

    assert residual("ilo", lr=0.2) < 0.2 * residual("lm") and residual("ilo", lr=0.2, radius=1e-4) > 0.999 * residual(
        "lm"
    )
    assert 0.4 < residual("ilo", lr=0.05, noise=0.5) <= 0.5


def test_a_decoder_that_cannot_be_split_is_refused_before_any_work(trials):
    with pytest.raises(InputError, match="at least two linear or convolutional layers"):
        trials(networks=[{"kind": "random", "widths": [3, 40]}], solvers=[{"kind": "ilo"}])
    with pytest.raises(InputError, match="only at 1 to 2"):
        trials(
            networks=[{"kind": "module", "factory": WithSkip, "latent_shape": [3]}],
            solvers=[{"kind": "ilo", "splits": [3]}],
        )
