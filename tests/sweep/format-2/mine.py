def largest_error(truth, estimate):
    return (truth - estimate).flatten(1).abs().amax(1)


def back_projection(decoder, problem, z):
    x = problem.operator.adjoint(problem.target).real
    return {"x": x, "trace": [problem.loss(0 * x), problem.loss(x)], "norm": x.norm(dim=1)}
