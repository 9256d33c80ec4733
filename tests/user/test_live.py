"""Sweeps from Python: a dict that holds modules, arrays and functions."""

import functools
import pickle
import random
import subprocess
import sys
import threading
import types

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import gcs_analysis
import gcs_ray
from gcs_ray.usercode.live import Live

CELLS = [
    """
import numpy as np, torch, gcs_analysis, gcs_ray
torch.manual_seed(0)

class Generator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 64)

    def forward(self, z):
        return self.layer(z).sigmoid().view(-1, 8, 8)

decoder = Generator()
images = decoder(torch.randn(6, 3)).detach()
""",
    """
STEPS = 3

def make_solver(step):
    def landweber(decoder, problem, z):
        x = decoder(0 * z)
        for _ in range(STEPS):
            x = x + step * problem.operator.adjoint(problem.target - problem.operator.forward(x))
        return x
    return landweber

def sharpness(truth, estimate):
    return estimate.diff().abs().mean((1, 2))
""",
    """
spec = {
    "trials": 4,
    "m": np.array([8, 32]),
    "metrics": ["ssim", sharpness],
    "networks": [{"kind": "module", "module": decoder}],
    "measurements": [{"kind": "gaussian"}],
    "signals": [{"kind": "dataset", "data": images}],
    "solvers": [{"kind": "lm"}, {"kind": "custom", "name": "mine", "function": make_solver(0.1), "returns": "signal"}],
    "figures": [{"y": "sharpness"}],
}
summary = gcs_ray.run(spec, out="out", **WHERE)
print("computed", summary.computed)
""",
]


@pytest.mark.slow
def test_a_notebook_runs_a_sweep_on_ray_and_a_script_with_the_same_content_resumes_it(tmp_path):
    cells = ["WHERE = {'workers': 1}", *CELLS]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    shown = str(notebook.cells[-1].outputs)
    assert "computed 16" in shown and ("16/16" in shown or "widget" in shown)

    script = "\n# Other lines, and a comment.\n".join(["WHERE = {'local': True}", *CELLS])
    script += "\nprint(gcs_ray.run(spec | {'trials': 5}, out='out', local=True).computed)"
    script += "\ngcs_ray.run(spec | {'trials': 5}, out='local', local=True)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["computed", "0", "4"]
    resumed, local = (gcs_analysis.load(tmp_path / out) for out in ("out", "local"))
    pd.testing.assert_frame_equal(
        *(f[["trial_id", "item", "rre", "ssim", "sharpness"]] for f in (resumed, local)), atol=1e-5
    )
    assert (local.query("solver == 'lm' and m == 32").ssim > 0.999).all()


def network(seed=0, activation=nn.Tanh):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 20), activation())


def scaling(factor):
    return lambda decoder, problem, z: factor * z


def defined(source, **names):
    exec(source, names := {"__name__": "__main__", **names})
    return names["f"]


def with_attribute(value):
    function = defined("def f(): return f.step")
    function.step = value
    return function


def wrapped_partial(factor):
    return functools.update_wrapper(functools.partial(scaling, factor), scaling)


def module(**members):
    vars(made := types.ModuleType("my_settings")).update(members)
    return made


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        tuple(defined(f"def f(x): return x.clamp({name}=0)") for name in ("min", "min", "max")),
        tuple(map(with_attribute, (1, 1, 2))),
        tuple(map(wrapped_partial, (1, 1, 2))),
        tuple(defined("def f(): return vars(config)", config=module(STEP=step)) for step in (1, 1, 2)),
        tuple(defined("def f(): return c.STEP", c=module(STEP=s, other=o)) for s, o in ((1, 1), (1, 2), (2, 1))),
        (network(), network(), network(1)),
        (network(), network(), network(0, nn.Sigmoid)),
        (nn.LeakyReLU(0.1), nn.LeakyReLU(0.1), nn.LeakyReLU(0.2)),
        (scaling(2), scaling(2), scaling(3)),
        (scaling(np.ones(2000)), scaling(np.ones(2000)), scaling(np.r_[np.ones(999), 2, np.ones(1000)])),
        (scaling(network()), scaling(network()), scaling(network(1))),
        (scaling({"a", "b"}), scaling({"b", "a"}), scaling({"a"})),
        (functools.partial(max, 1), functools.partial(max, 1), functools.partial(max, 2)),
        (
            defined("def f(x=1): return x"),
            defined("\n\ndef f(x=1):\n 'Doc.'\n return x # c"),
            defined("def f(x=2): return x"),
        ),
        tuple(defined("def f(): return g()\ndef g(): return N", N=n, unused=u) for n, u in ((1, 1), (1, 2), (2, 1))),
        tuple(defined(f"class f:\n {doc}\n def m(self): return {n}") for doc, n in (("", 1), ("'Doc.'", 1), ("", 2))),
    ],
)
def test_identity_is_content(first, same, other):
    assert Live(first).digest == Live(same).digest != Live(other).digest


def test_the_state_of_a_global_generator_is_no_part_of_it():
    function = defined("def f(): return a() + b()", a=random.random, b=np.random.rand)
    before = Live(function).digest
    function()
    assert Live(function).digest == before


def test_a_worker_runs_the_module_that_was_hashed_even_if_its_file_has_been_edited(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "late_helper.py").write_text("def step(): return 1")
    function = defined("def f():\n from late_helper import step\n return step()")
    before = Live(function).digest
    (tmp_path / "late_helper.py").write_text("def step(): return 22")
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).load()())"
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(Live(function)), cwd=tmp_path)
    assert (printed, Live(function).digest) == (b"1\n", before)
    del sys.modules["late_helper"]
    assert Live(function).digest != before
    del sys.modules["late_helper"]


@pytest.fixture
def run(tmp_path, no_figures):
    def start(update=False, **changes):
        spec = {"trials": 3, "m": [10], "networks": [{"kind": "module", "module": network()}]}
        spec |= {"measurements": [{"kind": "gaussian"}]}
        return gcs_ray.run(spec | changes, out=tmp_path / "out", local=True, update=update)

    return start


def test_a_module_that_was_trained_further_is_noticed(run):
    module = network()
    networks = [{"kind": "module", "module": module}]
    assert [run(networks=networks).computed, run(networks=[networks[0] | {"module": module.eval()}]).computed] == [3, 0]
    module[0].bias.data[0] += 1e-6
    with pytest.raises(gcs_ray.InputError, match="update=True"):
        run(networks=networks)
    assert run(networks=networks, update=True).computed == 3


def test_a_prepared_or_pretrained_decoder_serves_as_a_module(run, tmp_path):
    shipped = gcs_ray.pretrained("mnist-sigmoid")
    networks = [{"kind": "module", "module": shipped}, {"kind": "module", "module": gcs_ray.prepare(shipped)}]
    run(networks=[*networks, {"kind": "pretrained", "id": "mnist-sigmoid"}], signals=[{"kind": "dataset"}], m=80)
    errors = gcs_analysis.load(tmp_path / "out").pivot(index="trial", columns="network", values="rre")
    np.testing.assert_allclose(errors, errors[["mnist-sigmoid"] * 3])


def test_what_cannot_be_read_is_no_obstacle(run):
    lock = threading.Lock()

    def guarded(decoder, problem, z):
        with lock:
            return z

    solver = {"kind": "custom", "function": guarded}
    assert [run(solvers=[solver]).computed for _ in range(2)] == [3, 0]


def test_a_function_that_fills_a_list_of_its_own_still_resumes(run):
    seen = []

    def counting(decoder, problem, z):
        seen.append(len(z))
        return z

    assert [run(solvers=[{"kind": "custom", "function": counting}]).computed for _ in range(2)] == [3, 0]


def test_a_dict_needs_an_output():
    with pytest.raises(gcs_ray.InputError, match="out="):
        gcs_ray.run(
            {"m": 5, "networks": [{"kind": "random", "widths": [2, 8]}], "measurements": [{"kind": "gaussian"}]}
        )
