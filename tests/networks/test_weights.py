import argparse
import collections
import copy
import datetime
import io
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import gcs_ray
from gcs_ray.models.weights import load_weights
from gcs_ray.runtime.errors import InputError
from gcs_ray.shipped import pretrained_path


def network(seed, width=6):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 9))
    module(torch.randn(4, 3))
    return module


def saved(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def saved_on_a_gpu(state):
    """A file records only the name of each tensor's device."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved(state))) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:1"))
    assert b"cuda:1" in buffer.getvalue()
    return buffer.getvalue()


def training_checkpoint(state):
    other = network(5)
    optimiser = torch.optim.Adam(other.parameters())
    other(torch.randn(4, 3)).sum().backward()
    optimiser.step()
    extras = {
        "args": argparse.Namespace(out=Path("a")),
        "best": np.float64(0.1),
        "curve": np.ones(3),
        "epoch": 3,
    }
    return saved({"G": state, "D": network(6, width=4).state_dict(), "optimiser": optimiser.state_dict(), **extras})


class Settings:
    """As a framework's configuration, scheduler or logger is."""

    def __init__(self):
        self.rates, self.device, self.when = collections.defaultdict(list), torch.device("cpu"), datetime.date.today()


def npz(state):
    np.savez(buffer := io.BytesIO(), **{name: tensor.numpy() for name, tensor in state.items()})
    return buffer.getvalue()


WAYS = {
    "npz": npz,
    "a framework's checkpoint": lambda state: saved(
        {"state_dict": prefixed("model.generator.", state), "hyper_parameters": Settings(), "callbacks": {Settings: 1}}
    ),
    "plain": saved,
    "safetensors": safetensors.torch.save,
    "old format": lambda state: saved(state, _use_new_zipfile_serialization=False),
    "old format, beside a whole model": lambda state: WAYS["old format"]({"G": state, "D": network(5)}),
    "nested and parallel": lambda state: saved({"state_dict": prefixed("module.", state), "epoch": 1}),
    "compiled": lambda state: saved(prefixed("_orig_mod.", state)),
    "in a list": lambda state: saved([state, 3]),
    "on a GPU": saved_on_a_gpu,
    "whole VAE": lambda state: saved(prefixed("decoder.", state) | prefixed("encoder.", network(2, 4).state_dict())),
    "flat VAE": lambda state: saved(state | {"enc_mu.weight": torch.ones(2)}),
    "twice the same": lambda state: saved({"last": state, "best": copy.deepcopy(state)}),
    "training checkpoint": training_checkpoint,
}


@pytest.mark.parametrize("way", WAYS)
def test_weights_as_people_save_them(way):
    state, module = network(0).state_dict(), network(1)
    load_weights(module, WAYS[way](state), "g.pth")
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("stored", "own", "result"),
    [
        (torch.float16, torch.float32, torch.float32),
        (torch.bfloat16, torch.float32, torch.float32),
        (torch.float64, torch.float32, torch.float64),
        (torch.float32, torch.float16, torch.float32),
        (torch.float32, torch.float64, torch.float64),
    ],
)
def test_no_digit_is_lost(stored, own, result):
    source, module = nn.Linear(3, 4, dtype=stored), nn.Linear(3, 4, dtype=own)
    load_weights(module, saved(source.state_dict()), "g.pth")
    assert module.weight.dtype == result and torch.equal(module.weight.double(), source.weight.double())


@pytest.mark.parametrize(
    "wrap",
    [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm, nn.utils.parametrizations.weight_norm],
)
def test_normalised_layers(wrap):
    source, module = (nn.Sequential(wrap(nn.Linear(3, 5))).eval() for _ in range(2))
    load_weights(module, saved(source.state_dict()), "g.pth")
    assert torch.equal(module(torch.ones(1, 3)), source(torch.ones(1, 3)))


def tied():
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    module[2].weight = module[0].weight
    return module


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    ("make_source", "make_module"),
    [
        (tied, tied),
        (lambda: nn.Linear(3, 4), lambda: nn.DataParallel(nn.Linear(3, 4)).cpu()),
        (lambda: nn.Linear(3, 4), lambda: nn.LazyLinear(4)),
        (lambda: nn.utils.weight_norm(nn.Linear(3, 4)), lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 4))),
    ],
    ids=["tied", "parallel", "lazy", "weight_norm, old to new"],
)
def test_modules_whose_names_differ_from_the_files(make_source, make_module, tmp_path):
    source, module = make_source(), make_module()
    safetensors.torch.save_model(source, tmp_path / "g")
    load_weights(module, (tmp_path / "g").read_bytes(), "g")
    assert torch.equal(getattr(module, "module", module)(torch.ones(1, 3)), source(torch.ones(1, 3)))


def test_a_wrapper_takes_the_weights_of_the_module_inside_it():
    wrapper = nn.ModuleDict({"generator": network(1), "end": nn.Tanh()})
    load_weights(wrapper, saved(network(0).state_dict()), "g.pth")
    torch.testing.assert_close(wrapper.generator.state_dict(), network(0).state_dict(), rtol=0, atol=0)


def test_two_fitting_sets_need_a_key():
    ema, module = network(2).state_dict(), network(1)
    content = saved({"generator": network(0).state_dict(), "generator_ema": prefixed("module.", ema)})
    with pytest.raises(InputError, match=r"'generator', 'generator_ema\.module'.*key"):
        load_weights(module, content, "g.pth")
    with pytest.raises(InputError, match="Did you mean 'generator_ema'"):
        load_weights(module, content, "g.pth", "generator-ema")
    load_weights(module, content, "g.pth", "generator_ema")
    torch.testing.assert_close(module.state_dict(), ema, rtol=0, atol=0)


def test_layers_left_over_are_refused_until_the_key_names_the_rest():
    vae = nn.ModuleDict({f"fc{n}": nn.Linear(4, 4) for n in (1, 3, 4)})
    decoder = nn.ModuleDict({f"fc{n}": nn.Linear(4, 4) for n in (3, 4)})
    with pytest.raises(InputError, match=r"has no fc1\.weight.*weights_key = 'fc3, fc4'"):
        load_weights(decoder, saved(vae.state_dict()), "vae.pt")
    load_weights(decoder, saved(vae.state_dict()), "vae.pt", "fc3, fc4")
    assert torch.equal(decoder.fc4.weight, vae.fc4.weight)


@pytest.mark.parametrize("prefix", ["", "state_dict.model."])
@pytest.mark.parametrize("extra", ["head.weight", "main.7.weight", "main.0.weight_u", "scale"])
def test_the_key_that_is_advised_for_layers_left_over_loads_the_rest(prefix, extra):
    source, module = (nn.ModuleDict({"main": network(seed), "out": nn.Linear(9, 2)}) for seed in (0, 1))
    content = saved(prefixed(prefix, source.state_dict() | {extra: torch.ones(2)}))
    with pytest.raises(InputError) as refusal:
        load_weights(module, content, "g.pth")
    load_weights(module, content, "g.pth", re.search("weights_key = '(.*)'", str(refusal.value))[1])
    torch.testing.assert_close(module.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("prefixes", [("", "ema."), ("G.", "G.ema.")], ids=str)
def test_each_key_that_is_offered_loads_its_set_even_if_one_lies_inside_another(prefixes):
    states, module = [network(seed).state_dict() for seed in (0, 2)], network(1)
    content = saved(prefixed(prefixes[0], states[0]) | prefixed(prefixes[1], states[1]))
    with pytest.raises(InputError, match="several sets") as refusal:
        load_weights(module, content, "g.pth")
    for key, state in zip(re.findall("'(.*?)'", str(refusal.value)), states, strict=True):
        load_weights(module, content, "g.pth", key)
        torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


def test_a_file_from_gcs_ray_train_fills_linear_layers():
    content = pretrained_path("mnist-low-coherence").read_bytes()
    layers = [nn.Linear(*sizes, bias=False) for sizes in ((20, 500), (500, 500), (500, 784))]
    theirs = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    ours = gcs_ray.MLP([torch.zeros_like(layer.weight) for layer in layers])
    z = torch.ones(1, 20)
    for module in (theirs, ours):
        load_weights(module, content, "low")
        assert torch.equal(module(z), gcs_ray.pretrained("mnist-low-coherence")(z))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda state: saved(network(0, width=7).state_dict()),
            r"0.weight is \[7, 3\] in the file, \[6, 3\]",
        ),
        (lambda state: saved({k: v for k, v in state.items() if k != "3.bias"}), "lacks 3.bias"),
        (lambda state: saved({"fc.weight": torch.ones(2)}), "lacks 0.weight.*has no fc.weight"),
        (lambda state: saved(state | {"3.bias": torch.full((9,), torch.nan)}), "NaN.*3.bias"),
        (lambda state: saved(state | {"3.bias": torch.ones(9) * 1j}), "complex in the file"),
        (lambda state: saved(state)[:-300], "truncated"),
        (lambda state: WAYS["old format"](state)[:-30], "truncated"),
        (lambda state: safetensors.torch.save(state)[:-5], "truncated"),
        (lambda state: saved(network(0)), "whole pickled model.*state_dict"),
        (lambda state: WAYS["old format"](network(0)), "whole pickled model.*state_dict"),
        (lambda state: b"", "is empty"),
        (lambda state: b"<html>Not found</html>", "neither safetensors, nor"),
        (lambda state: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_faults_are_named_and_change_nothing(write, message):
    module = network(1)
    with pytest.raises(InputError, match=f"g.pth.*{message}"):
        load_weights(module, write(network(0).state_dict()), "g.pth")
    torch.testing.assert_close(module.state_dict(), network(1).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_pickle_never_runs(is_zip, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(InputError, match="state_dict"):
        load_weights(network(1), saved({"model": Touch()}, _use_new_zipfile_serialization=is_zip), "g.pth")
    assert not (tmp_path / "ran").exists()


def test_a_key_without_weights_is_refused_and_does_not_leave_the_network_untrained():
    with pytest.raises(InputError, match="weights_key names a part of a file, but weights gives none"):
        gcs_ray.load_prior("module", module=nn.Linear(3, 8), weights_key="generator")
