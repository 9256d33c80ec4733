from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import gcs_ray


@dataclass
class Reference:
    """A mixture with whole covariance matrices, and its posterior by the textbook's formulas."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def prior(self, **options):
        return gcs_ray.load_prior("mixture", **vars(self), **options)

    def posterior(self, matrix, b, sigma):
        """The mean and covariance of x given b = matrix x + sigma e."""
        scores, means, covariances = [], [], []
        for weight, mean, covariance in zip(self.weights, self.means, self.covariances, strict=True):
            of_b = matrix @ covariance @ matrix.T + sigma**2 * np.eye(len(b))
            gain = np.linalg.solve(of_b, matrix @ covariance).T
            scores.append(np.log(weight) + stats.multivariate_normal(matrix @ mean, of_b).logpdf(b))
            means.append(mean + gain @ (b - matrix @ mean))
            covariances.append(covariance - gain @ matrix @ covariance)
        shares, means = special.softmax(scores), np.array(means)
        gaps = means - shares @ means
        return shares @ means, np.tensordot(shares, covariances, 1) + gaps.T * shares @ gaps


@pytest.fixture
def reference():
    def make(count=3, n=12, seed=0):
        rng = np.random.default_rng(seed)
        roots = rng.standard_normal((count, n, n)) / np.arange(1, n + 1)
        weights = rng.uniform(0.5, 1, count)
        return Reference(
            weights / weights.sum(), 0.5 * rng.standard_normal((count, n)), roots @ roots.mT + 0.01 * np.eye(n)
        )

    return make
