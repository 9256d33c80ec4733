"""An example of every built-in kind. A kind is listed here only to be tried with more than its defaults."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

from gcs_ray.measurements.mri import Pattern
from gcs_ray.options.registry import KINDS, example_table, kind_of

SHIPPED = [{"kind": "pretrained", "id": "mnist-sigmoid"}]
IMAGES = np.random.default_rng(0).random((7, 8, 8))
MIXTURE = [{"kind": "mixture", "data": np.random.default_rng(0).random((40, 8, 8)), "components": 2, "rank": 5}]
LINEAR = [
    {"kind": "gaussian", "noise": 0.1},
    {"kind": "subsampled", "basis": "dft-2d"},
    {"kind": "mri", "coils": 2, "noise": 0.1},
]


def shrinking_denoiser(x, sigma):
    return x / (1 + sigma[:, None, None] ** 2)


def tanh_network():
    return torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh())


def back_projection(decoder, problem, z):
    return problem.operator.adjoint(problem.target)


def largest_error(truth, estimate):
    return (truth - estimate).flatten(1).abs().amax(1)


# section, entry, and what else its spec needs
EXAMPLES = [
    ("network", {"kind": "random", "widths": [3, 20, 64], "final": ["relu", "sigmoid"], "bias": True}, {}),
    ("network", {"kind": "deconvolutional", "side": 2, "expansion": 3}, {}),
    ("network", SHIPPED[0], {}),
    (
        "signal",
        {"kind": "encoded", "data": np.tile(IMAGES, (1, 8, 8))},
        {"networks": [{"kind": "pretrained", "id": "phantom-64"}], "solvers": [{"kind": "adjoint"}]},
    ),
    ("network", {"kind": "blend", "low": "mnist-low-coherence", "high": "mnist-sigmoid", "beta": 0.5}, {}),
    ("network", {"kind": "module", "factory": tanh_network}, {}),
    ("network", MIXTURE[0], {"solvers": [{"kind": "dps", "steps": 4}]}),
    (
        "network",
        {"kind": "diffusion", "module": shrinking_denoiser, "shape": [8, 8]},
        {"solvers": [{"kind": "dps", "steps": 4}]},
    ),
    *(
        ("measurement", {"noise": [0, 0.1]} | table, {"m": [9, 24]})
        for table in [
            {"kind": "gaussian", "complex": [False, True]},
            {"kind": "phase", "complex": [False, True]},
            {"kind": "subsampled", "basis": ["dct", "dft-2d"], "sampling": ["uniform", "bernoulli", "adapted"]},
            {"kind": "subsampled", "sampling": ["adapted-distinct", "adapted-bernoulli"], "weighted": [True, False]},
            {"kind": "mri", "sampling": list(get_args(Pattern)), "acceleration": 2.5, "coils": [1, 3]},
            {"kind": "mri", "sampling": "poisson", "redraw": False},
            {"kind": "subsampled", "basis": "hadamard", "mask": np.arange(64) % 3 == 0},
            {"kind": "custom", "forward": torch.fft.fft2},
            {"kind": "custom", "matrix": IMAGES.reshape(7, 64)},
            *({"kind": kind} for kind in ("identity", "inpaint", "downsample", "one_bit", "wigner", "wishart")),
        ]
    ),
    ("signal", {"kind": "latent", "norm": [1, 2]}, {}),
    ("signal", {"kind": "dataset", "data": IMAGES}, {}),
    ("signal", {"kind": "encoded", "sample": [False, True]}, {"networks": SHIPPED}),
    (
        "signal",
        {"kind": "scans", "data": Path(__file__).with_name("scan.cfl")},
        {"measurements": [{"kind": "mri", "acceleration": 1.5, "centre": 0.5}]},
    ),
    ("signal", {"kind": "sparse", "nonzeros": 3}, {}),
    ("solver", {"kind": "tv", "isotropic": [False, True]}, {"measurements": [{"kind": "mri", "coils": 2}]}),
    ("solver", {"kind": "lm", "curvature": ["jacobian", "secant"]}, {}),
    (
        "solver",
        {"kind": "sparse_gen", "basis": ["pixel", "dft-2d", "db2"], "steps": 10},
        {"signals": [{"kind": "phantom"}]},
    ),
    ("solver", {"kind": "ilo", "radius": 0.1, "steps": 10}, {"signals": [{"kind": "phantom"}]}),
    *(
        ("solver", table, {"networks": MIXTURE, "measurements": LINEAR})
        for table in [{"kind": "exact"}, *({"kind": kind, "steps": 4, "draws": 2} for kind in ("dps", "ddnm", "daps"))]
    ),
    (
        "solver",
        {"kind": "ep"},
        {
            "m": [24, 40],
            "measurements": [
                {"kind": "gaussian", "outliers": 0.1, "bits": 4},
                {"kind": "phase", "complex": [False, True], "snr_db": 30},
                {"kind": "subsampled", "basis": "dft-2d", "sampling": "bernoulli", "snr_db": 20},
                {"kind": "one_bit"},
            ],
        },
    ),
    ("solver", {"kind": "lasso", "basis": ["pixel", "dct", "db2"], "alpha": 0.01}, {}),
    ("solver", {"kind": "lasso"}, {"networks": [{"kind": "random", "widths": [3, 1024]}], "m": [8]}),
    ("solver", {"kind": "layerwise"}, {"measurements": [{"kind": "identity"}]}),
    ("solver", {"kind": "custom", "function": back_projection, "returns": "signal"}, {}),
    ("metric", {"kind": "custom", "function": largest_error}, {}),
]


def usual_example(section, kind):
    """Its table with only the options that it requires, and what else a spec needs to suit its sort of prior."""
    table = example_table(section, kind)
    entry = kind_of(section, kind, "kind").entry(table)
    if section == "solver" and entry.prior_role in ("denoiser", "mixture"):
        return table, {"networks": MIXTURE}
    if section == "network" and entry.describe().serves("denoiser"):
        return table, {"solvers": [{"kind": "dps", "steps": 4}]}
    return table, {}


EVERY_KIND = [(section, kind) for section in KINDS for kind in KINDS[section]]
LISTED = {(section, table["kind"]) for section, table, _ in EXAMPLES}
EXAMPLES += [(section, *usual_example(section, kind)) for section, kind in EVERY_KIND if (section, kind) not in LISTED]
for_each_example = pytest.mark.parametrize(
    ("section", "table", "spec"), EXAMPLES, ids=[f"{section} {table['kind']}" for section, table, _ in EXAMPLES]
)
