import gcs_ray


class Guess(gcs_ray.Solver):
    def solve(self, prior, problem, keys):
        z = 0.5 * keys.normal(prior.k)
        return gcs_ray.Estimate(prior.decode(z), z)
