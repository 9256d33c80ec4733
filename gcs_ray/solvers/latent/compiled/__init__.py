"""The compiled engine: numba loops that take one trial at a time, under a fully connected network on a CPU.

Each file builds on those below it:

    engine                              Hands tensors to the kernels, and their results back
    first_order, levenberg_marquardt    The kernels: each solver's loop over the trials and their iterations
    batch                               What those loops share
    gradients, float32                  Cheap gradients for the first, and cheap Jacobians for the second
    objective                           The loss and its derivatives
    operator_layer, layout              The measurement as one more layer; the network as flat arrays
    tracking                            Passes through the network. Read this first: it defines `Model`
    algebra, simd, decorators           Matrix products in vector registers, and how everything is compiled

Compiled code allocates nothing, so it is handed named tuples of arrays that hold all its working memory. An integer
constant is wrapped in `intp` when it is passed, or numba would compile the callee once more for that value. An index is
wrapped in `uintp` to spare the test for a negative one.
"""
