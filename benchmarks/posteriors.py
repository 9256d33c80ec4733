"""How near each sampler comes to the exact posterior: `python benchmarks/posteriors.py`.

The first table is the test of Cardoso et al.: 25 unit Gaussians on a grid, a matrix whose singular values are uniform
on (0, 1), and noise that is uniform between 0 and the largest of them. The second has a single Gaussian as its prior.
The third has the shipped mixture, and digits that are drawn from it. The last adds measurements to the first test, to
show where particles stop helping.
"""

import argparse
import itertools

import numpy as np
from scipy.linalg import block_diag
from timing import print_header, print_row

import gcs_ray

SAMPLERS = {
    "a second exact sample": ("exact", {"draws": 1}),
    "`dps`": ("dps", {}),
    "`dps`, `particles = 4`": ("dps", {"particles": 4}),
    "`dps`, `particles = 16`": ("dps", {"particles": 16}),
    "`dps`, `zeta = 0.3`": ("dps", {"zeta": 0.3}),
    "`daps`": ("daps", {}),
    "`daps`, `ode_steps = 5`": ("daps", {"ode_steps": 5}),
    "`ddnm`": ("ddnm", {}),
}
SIZES = ((8, 1), (8, 4), (80, 1), (80, 4))  # n and m
DIRECTIONS = 128
# Of 59 exact draws, the third least and the third largest hold the truth with a chance of exactly 90%.
INTERVAL_DRAWS, INTERVAL_TRUTHS = 59, 4


def draw(prior, matrix, b, sigma, sampler, seed):
    """One draw for each row of b."""
    solver, options = sampler
    found = gcs_ray.recover(prior, matrix, b, solver, noise=sigma * b.shape[1] ** 0.5, seed=seed, **options)
    return found.x.reshape(len(b), -1)


def signals_from(prior, count, seed):
    return prior.draw(gcs_ray.Keys.of(seed, trials=range(count))).numpy()


def sliced_wasserstein(first, second, rng):
    directions = rng.standard_normal((first.shape[1], DIRECTIONS))
    directions /= np.linalg.norm(directions, axis=0)
    return np.sqrt(np.mean((np.sort(first @ directions, 0) - np.sort(second @ directions, 0)) ** 2))


def grid_problem(n, m, rng, others=0):
    """The prior, the matrix and the noise. The signals have `others` further entries, which are alike in all modes."""
    means = np.array([[8.0 * i, 8.0 * j] * (n // 2) for i, j in itertools.product(range(-2, 3), repeat=2)])
    prior = gcs_ray.load_prior("mixture", means=np.pad(means, ((0, 0), (0, others))), covariances=np.ones(25))
    left, _, right = np.linalg.svd(rng.standard_normal((m, n)), full_matrices=False)
    singular = rng.uniform(size=m)
    return prior, left * singular @ right, rng.uniform(0, singular.max())


def with_error(values):
    return f"{values.mean():.2f} ± {values.std(ddof=1) / len(values) ** 0.5:.2f}"


def grid_instance(n, m, seed, count):
    """For each sampler: its distance from an exact sample, and the share of its intervals that hold the truth."""
    rng = np.random.default_rng([n, m, seed])
    prior, matrix, sigma = grid_problem(n, m, rng)
    truths = signals_from(prior, INTERVAL_TRUTHS, seed)
    measured = truths @ matrix.T + sigma * rng.standard_normal((INTERVAL_TRUTHS, m))
    b = np.concatenate([measured[:1].repeat(count, 0), measured.repeat(INTERVAL_DRAWS, 0)])
    exact = draw(prior, matrix, b[:count], sigma, ("exact", {"draws": 1}), 2 * seed)
    for sampler in SAMPLERS.values():
        sample, for_intervals = np.split(draw(prior, matrix, b, sigma, sampler, 2 * seed + 1), [count])
        ordered = np.sort(for_intervals.reshape(INTERVAL_TRUTHS, INTERVAL_DRAWS, n), 1)
        holds = (ordered[:, 2] <= truths) & (truths <= ordered[:, -3])
        yield sliced_wasserstein(sample, exact, np.random.default_rng(seed)), holds.mean()


def grid_table(instances, count):
    print(f"25 Gaussians: sliced Wasserstein distance ± standard error ({instances} matrices, {count} draws each)\n")
    results = np.array([[list(grid_instance(n, m, seed, count)) for seed in range(instances)] for n, m in SIZES])
    print_header("Sampler", *(f"n = {n}, m = {m}" for n, m in SIZES), "90% intervals that hold the truth")
    for name, own in zip(SAMPLERS, results.transpose(2, 3, 0, 1), strict=True):
        print_row(name, *map(with_error, own[0]), f"{own[1].mean():.0%}")


def crowded_instance(m, seed, count):
    """The test with n = 8 and one measurement, beside m - 1 Gaussian measurements of twice as many other entries.

    Returns the distances in the first 8 entries, of a second exact sample and of `dps` with 1 and 16 particles; and the
    effective number of those 16.
    """
    rng, others = np.random.default_rng([8, 1, seed]), 2 * (m - 1)
    prior, first, sigma = grid_problem(8, 1, rng, others)
    matrix = block_diag(first, rng.standard_normal((m - 1, others)) / max(others, 1) ** 0.5)
    b = (signals_from(prior, 1, seed) @ matrix.T + sigma * rng.standard_normal(m)).repeat(count, 0)
    exact = draw(prior, matrix, b, sigma, ("exact", {"draws": 1}), 2 * seed)[:, :8]
    for solver, options in (("exact", {"draws": 1}), ("dps", {}), ("dps", {"particles": 16})):
        found = gcs_ray.recover(prior, matrix, b, solver, noise=sigma * m**0.5, seed=2 * seed + 1, **options)
        yield sliced_wasserstein(found.x[:, :8], exact, np.random.default_rng(seed))
    yield np.median(found.effective_particles)


def crowded_table(instances, count):
    print(f"\n25 Gaussians among other measurements ({instances} matrices, {count} draws each)\n")
    print_header("m", "A second exact sample", "`dps`", "`dps`, `particles = 16`", "Effective particles")
    for m in (1, 4, 16, 64, 256):
        *distances, effective = np.array([list(crowded_instance(m, seed, count)) for seed in range(instances)]).T
        print_row(str(m), *map(with_error, distances), f"{effective.mean():.1f}")


def error_table(title, prior, settings, count):
    """`settings` are pairs of m and the noise's standard deviation."""
    print(f"\n{title}: squared error over that of an exact draw ({count} signals, Gaussian measurements)\n")
    print_header("Sampler", *(f"m = {m}, noise {sigma * m**0.5:.2g}" for m, sigma in settings))
    rng, truths, problems = np.random.default_rng(0), signals_from(prior, count, 0), []
    for m, sigma in settings:
        matrix = rng.standard_normal((m, prior.n)) / m**0.5
        b = truths @ matrix.T + sigma * rng.standard_normal((count, m))
        # An exact draw has twice the expected squared error of the posterior mean.
        problems.append(
            (matrix, b, sigma, 2 * np.square(draw(prior, matrix, b, sigma, ("exact", {}), 0) - truths).sum())
        )
    for name, sampler in list(SAMPLERS.items())[1:]:
        errors = (np.square(draw(prior, *problem, sampler, 1) - truths).sum() / least for *problem, least in problems)
        print_row(name, *(f"{error:.2f}" for error in errors))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=8)
    parser.add_argument("--draws", type=int, default=300)
    arguments = parser.parse_args()
    grid_table(arguments.instances, arguments.draws)
    # Its variances fall as those of natural images do.
    single = gcs_ray.load_prior("mixture", means=np.zeros((1, 64)), covariances=np.arange(1.0, 65)[None] ** -2)
    error_table("One Gaussian in 64 dimensions", single, [(8, 0.0), (8, 0.1), (32, 0.0), (32, 0.02)], 400)
    error_table("The shipped mixture", gcs_ray.load_prior("mixture"), [(25, 0.02), (100, 0.01), (400, 0.05)], 48)
    crowded_table(arguments.instances, arguments.draws // 3)
