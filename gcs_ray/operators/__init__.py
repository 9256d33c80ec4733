"""Linear operators for batches of trials. `outer @ inner` composes two, and `dot_test` checks an adjoint."""

from gcs_ray.contracts.operator import Domain, Operator, dot_test
from gcs_ray.operators.bases import Basis, as_basis
from gcs_ray.operators.function import Function
from gcs_ray.operators.matrices import Dense, Diagonal, Downsample, Identity
from gcs_ray.operators.rows import Rows, subsampled
from gcs_ray.operators.sense import mri

__all__ = [
    "Basis",
    "Dense",
    "Diagonal",
    "Domain",
    "Downsample",
    "Function",
    "Identity",
    "Operator",
    "Rows",
    "as_basis",
    "dot_test",
    "mri",
    "subsampled",
]
