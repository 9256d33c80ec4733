"""Each trial's operator as one more layer of the network: after the decoder's last layer, or `folded` into it."""

from typing import NamedTuple

import numpy as np
from numba import uintp
from numpy import ndarray
from torch import Tensor

from gcs_ray.core.batches import real_view
from gcs_ray.core.operator import Operator
from gcs_ray.core.problem import Fit
from gcs_ray.operators.rows import Rows
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent.compiled.decorators import inner
from gcs_ray.solvers.latent.compiled.layout import lay_out
from gcs_ray.solvers.latent.compiled.tracking import SIZE, WIDTH, Model, width_for

_width_for = inner(width_for)


class OperatorLayer(NamedTuple):
    """All trials' weights for that layer, as columns picked from a table, such as rows of a basis that they share.

    Trial t's weight from input i to output j is table[t * trial_stride + i * input_stride + columns[t, j]] times
    scales[t, j]. `columns` and `scales` have one row if all trials share them. Only the first sizes[t] outputs are
    measurements. With 0 `inputs`, the operator is the identity and there is no such layer.
    """

    table: ndarray
    trial_stride: int
    input_stride: int
    inputs: int
    columns: ndarray
    scales: ndarray
    sizes: ndarray


def _table(decoder: Decoder, operator: Operator, folded: bool) -> Tensor:
    """The operator's transposed matrix (B or 1, inputs, m); if `folded`, its product with the decoder's last layer.

    It has no gaps in memory, but either of its last two axes may come first there, which spares a copy.
    """
    table = operator.forward_shared(decoder.remember(lay_out).last) if folded else operator.transposed()
    is_own_transposed = operator.batch and table.mT.is_contiguous()
    return (table if is_own_transposed else table.contiguous()).resolve_conj()


def operator_layer(decoder: Decoder, problem: Fit, folded: bool) -> OperatorLayer:
    """The problem's operator as a layer. What all trials share is computed once, and remembered by the decoder."""
    operator = problem.operator
    own, shared = operator.factors()
    # Networks that differ from trial to trial are never folded, so any one of them can remember the table for all.
    decoder = decoder.representative
    if not (own or shared or problem.magnitude):
        return OperatorLayer(np.empty(0), 0, 0, 0, np.empty((1, 0), np.intp), np.empty((1, 0)), np.empty(0, np.int64))
    if isinstance(own, Rows) and shared:
        table, picks, scales = decoder.remember(_table, shared, folded), own.rows.numpy(), own.scale.numpy()
    else:
        if own and shared:
            table = own.forward_shared(decoder.remember(_table, shared, folded)[0]).contiguous()
        else:
            table = _table(decoder, operator, folded) if own else decoder.remember(_table, operator, folded)
        picks, scales = np.arange(operator.m)[None], np.ones((1, operator.m))
    # A complex output is two real ones.
    parts = 1 + table.is_complex()
    trial_stride, input_stride, output_stride = (parts * stride for stride in table.stride())
    columns = ((output_stride * picks)[..., None] + np.arange(parts)).reshape(len(picks), -1)
    flat = real_view(table.as_strided([table.numel()], [1])).numpy()
    trial_stride, sizes = trial_stride * (len(table) > 1), parts * problem.m.numpy()
    return OperatorLayer(flat, trial_stride, input_stride, table.shape[1], columns, scales.repeat(parts, -1), sizes)


@inner
def load_layer(model: Model, layer: OperatorLayer, trial: int, is_first: bool) -> None:
    """Copy this trial's operator into the model's last layer. If all trials share it, only the first has to."""
    has_own_columns = len(layer.columns) > 1
    if not layer.inputs or not (is_first or has_own_columns or layer.trial_stride):
        return
    columns, scales = layer.columns[trial * has_own_columns], layer.scales[trial * has_own_columns]
    # The zero rows that pad a batch are left out. They would change the order of sums, and so the rounding.
    size = layer.sizes[trial]
    width = _width_for(size)
    model.layers[-1, SIZE], model.layers[-1, WIDTH] = size, width
    for row in range(layer.inputs):
        line, source = model.own[row * width :], layer.table[trial * layer.trial_stride + row * layer.input_stride :]
        for i in range(size):
            line[i] = source[uintp(columns[i])] * scales[i]
        for i in range(size, width):
            line[i] = 0.0
