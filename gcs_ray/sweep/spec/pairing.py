"""Which solvers go with which networks, and what takes a network's place for a baseline."""

import json
from collections.abc import Mapping, Sequence

from gcs_ray.core.errors import InputError, require_choice
from gcs_ray.core.prior import Network, PriorInfo
from gcs_ray.core.solver import Solver
from gcs_ray.priors._absent import absent_for


def _refusal(solver: Solver, network: Network, infos: Mapping[Network, PriorInfo], solvers: Sequence[Solver]) -> str:
    """The message for a solver that cannot use a network, with the `networks` list that each solver would need."""
    advice = {}
    for one in (one for one in solvers if one.prior_role != "none"):
        suited = dict.fromkeys(other.label for other, info in infos.items() if info.serves(one.prior_role))
        names = f"networks = {json.dumps(list(suited), ensure_ascii=False)}"
        advice[one.label] = f"  solver {one.label!r}: {names if suited else f'the spec has no {one.prior_role}'}"
    problem = (
        f"solver {solver.label!r} needs a {solver.prior_role}, but network {network.label!r} is a "
        f"{infos[network].role}. Give each solver the networks that it goes with:"
    )
    return "\n".join([problem, *advice.values()])


def networks_of_solvers(solvers: Sequence[Solver], infos: Mapping[Network, PriorInfo]) -> dict[Solver, set[Network]]:
    """For each solver, the networks that it lists, or else all. Raises InputError for a pair that cannot work."""
    paired = {}
    for solver in solvers:
        if not infos and (solver.networks or solver.prior_role != "none"):
            raise InputError(
                f"solver {solver.label!r} needs a network, but networks is missing. Add one, or keep to the solvers "
                "that need none: adjoint, tv and lasso"
            )
        for name in solver.networks or ():
            require_choice(f"solver {solver.label!r}: networks", name, {network.label for network in infos})
        chosen = [network for network in infos if not solver.networks or network.label in solver.networks]
        for network in chosen:
            if not infos[network].serves(solver.prior_role):
                raise InputError(_refusal(solver, network, infos, solvers))
        paired[solver] = set(chosen)
    return paired


def stand_ins(infos: Mapping[Network, PriorInfo]) -> dict[Network, Network]:
    """For each network, the entry under which its baselines are computed: a shared placeholder, or itself.

    Networks whose signals have the same shape, type and inversion share a placeholder. The analysis matches a baseline
    to a network by n alone, so each n can have only one. A later network with the same n and another form of signal
    therefore keeps its baselines under its own name.
    """

    def form(info: PriorInfo) -> object:
        return [side for side in info.shape if side > 1], info.is_complex, info.is_inverted

    first_of_size: dict[int, PriorInfo] = {}
    found: dict[Network, Network] = {}
    for network, info in infos.items():
        first = first_of_size.setdefault(info.n, info)
        found[network] = absent_for(first.domain, first.is_inverted) if form(first) == form(info) else network
    return found
