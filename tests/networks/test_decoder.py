import copy
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gcs_ray
from gcs_ray.models.decoder import prepare
from gcs_ray.models.recognise import as_mlp
from gcs_ray.runtime.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|weight_norm)")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Layers(nn.Module):
    """Three linear layers, joined in whatever way `rule` says."""

    def __init__(self, rule, bias=True):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(*sizes, bias) for sizes in ((4, 12), (12, 12), (12, 12)))
        self.rule = rule

    def hidden(self, z):
        return self.b(self.a(z).relu()).relu()

    def plain(self, z):
        return self.c(self.hidden(z))

    def forward(self, z):
        return self.rule(self, z)


def convolutional(**norm):
    return nn.Sequential(
        nn.ConvTranspose2d(5, 6, 4),
        nn.BatchNorm2d(6, **norm),
        nn.ReLU(True),
        nn.ConvTranspose2d(6, 3, 4, 2, 1),
    )


STACKS = {
    "linear end": (Layers.plain, "linear"),
    "relu end": (lambda m, z: F.relu(m.plain(z), inplace=True), "relu"),
    "sigmoid end": (lambda m, z: torch.sigmoid(m.plain(z)).view(z.size(0), 3, 4), "sigmoid"),
    "functional": (lambda m, z: F.linear(m.hidden(z.view(len(z), -1)), weight=m.c.weight.T), "linear"),
    "dropout": (lambda m, z: m.c(F.dropout(m.hidden(z), 0.5, m.training)), "linear"),
    "layer used twice": (lambda m, z: m.b(m.hidden(z)).reshape(z.shape[0], 1, 12), "linear"),
}
OTHERS = {
    "two leaks": lambda m, z: m.c(F.leaky_relu(m.b(F.leaky_relu(m.a(z), 0.1)), 0.1 + 1e-9)),
    "two activations": lambda m, z: m.c(m.b(m.a(z).relu()).tanh()),
    "sharper softplus": lambda m, z: m.c(F.softplus(m.a(z), 2)),
    "a label for each row": lambda m, z: m.c(torch.cat([z, torch.arange(len(z) * 8.0).view(-1, 8)], 1)),
    "latent joined twice": lambda m, z: m.c(torch.cat([z, z, z], 1)),
    "batch statistics": lambda m, z: m.c(F.batch_norm(m.hidden(z), None, None, training=True)),
    "relu6": lambda m, z: m.c(F.relu6(m.a(z))),
    "distant clamp": lambda m, z: m.plain(z).clamp(max=1e20),
    "clamped latent": lambda m, z: m.plain(z.clamp(-50, 50)),
    "skip": lambda m, z: m.c(m.hidden(z) + m.a(z)),
    "permuted": lambda m, z: m.plain(z).view(-1, 3, 4).permute(0, 2, 1),
    "transposed by attribute": lambda m, z: m.plain(z).view(-1, 3, 4).mT,
    "scaled": lambda m, z: m.plain(z) * 1.000001,
    "relu first": lambda m, z: m.plain(z.relu()),
    "relu missing": lambda m, z: m.c(m.b(m.a(z).relu())),
    "relu unused": lambda m, z: (h := m.a(z), h.relu(), m.c(h))[-1],
    "last layer unused": lambda m, z: (h := m.hidden(z), m.c(h))[0],
    "rounded": lambda m, z: m.plain(z).to(torch.bfloat16).float(),
    "branch on the latent": lambda m, z: m.plain(z) if z.abs().max() < 1e30 else z,
}


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("name", STACKS)
def test_a_relu_stack_is_recognised(name, bias):
    rule, final = STACKS[name]
    module = Layers(rule, bias)
    decoder = prepare(module)
    z = torch.randn(50, 4, dtype=torch.float64)
    expected = module.double().eval()(z)
    assert decoder.stack.final == final and decoder.shape == expected.shape[1:]
    torch.testing.assert_close(decoder(z), expected.flatten(1), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("name", OTHERS)
def test_nothing_else_passes_for_one(name):
    assert as_mlp(Layers(OTHERS[name]).eval(), (4,)) is None


def settled_norm(width):
    norm = nn.BatchNorm1d(width, momentum=None)
    norm(3 * torch.randn(20, width) + 1)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    return norm


class Conditional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(7, 12), nn.LeakyReLU(0.2, True), nn.Linear(12, 9), nn.Tanh())
        self.labels = nn.Embedding(10, 3)

    def forward(self, z):
        return self.layers(torch.cat((self.labels(torch.full((len(z),), 3)), z), -1))


TRAINED = {
    "tiny leak": lambda: Layers(lambda m, z: m.c(F.leaky_relu(m.a(z), 1e-9))),
    "tanh end": lambda: Layers(lambda m, z: m.plain(z).tanh()),
    "tanh": lambda: Layers(lambda m, z: m.c(m.a(z).tanh())),
    "softplus": lambda: Layers(lambda m, z: m.c(F.softplus(m.a(z))).sigmoid()),
    "norm, then ReLU": lambda: nn.Sequential(nn.Linear(4, 8, False), settled_norm(8), nn.ReLU(), nn.Linear(8, 6)),
    "ReLU, then norm": lambda: nn.Sequential(nn.Linear(4, 8), nn.ReLU(), settled_norm(8), nn.Linear(8, 6), nn.Tanh()),
    "a fixed label": Conditional,
}


@pytest.mark.parametrize("name", TRAINED)
def test_the_decoders_that_people_train_are_recognised_and_inverted(name):
    module = TRAINED[name]()
    decoder, z = prepare(module, (4,)), torch.randn(50, 4, dtype=torch.float64)
    expected = module.double().eval()(z).detach()
    assert decoder.info.widths[0] == 4
    torch.testing.assert_close(decoder(z), expected, rtol=1e-12, atol=1e-12)
    found = torch.as_tensor(gcs_ray.recover(decoder, None, expected).x)
    assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).median() < 1e-10


def test_a_stack_of_layer_objects_with_an_image_latent():
    module = nn.Sequential(
        nn.Flatten(),
        nn.Linear(4, 8),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(8, 6),
        nn.Sigmoid(),
        nn.Unflatten(1, (2, 3)),
    )
    decoder = prepare(module, (4, 1, 1))
    assert (decoder.stack.widths, decoder.latent_shape, decoder.shape) == ((4, 8, 6), (4, 1, 1), (2, 3))


@pytest.mark.parametrize("precision", ["auto", "float64"])
def test_the_module_is_left_as_it_was(precision):
    module = convolutional()
    module[0].eval().weight.requires_grad_(False)
    module(torch.randn(4, 5, 1, 1)).sum().backward()

    def snapshot():
        gradients = [p.grad for p in module.parameters() if p.requires_grad]
        flags = [part.training for part in module.modules()] + [p.requires_grad for p in module.parameters()]
        return copy.deepcopy([module.state_dict(), gradients, flags, torch.get_rng_state()])

    before = snapshot()
    decoder = prepare(module, precision=precision)
    decoder(torch.ones(3, 5, requires_grad=True)).sum().backward()
    torch.testing.assert_close(snapshot(), before, rtol=0, atol=0)
    assert (decoder.latent_shape, decoder.shape) == ((5, 1, 1), (3, 8, 8))


def normalised(wrap, activation):
    module = nn.Sequential(wrap(nn.Linear(5, 8, bias=False)), activation, wrap(nn.Linear(8, 9)))
    module(torch.randn(2, 5))
    return module


WRAPS = {
    "weight_norm": nn.utils.weight_norm,
    "spectral_norm": nn.utils.spectral_norm,
    "parametrized weight_norm": nn.utils.parametrizations.weight_norm,
    "parametrized spectral_norm": nn.utils.parametrizations.spectral_norm,
}
MODULES = {
    **{f"{name}, tanh": lambda wrap=wrap: normalised(wrap, nn.Tanh()) for name, wrap in WRAPS.items()},
    **{f"{name}, relu": lambda wrap=wrap: normalised(wrap, nn.ReLU()) for name, wrap in WRAPS.items()},
    "scripted": lambda: torch.jit.script(convolutional()),
    "traced": lambda: torch.jit.trace(convolutional().eval(), torch.ones(2, 5, 1, 1)),
    "parallel": lambda: nn.DataParallel(convolutional()).cpu(),
    "squeezed": lambda: Layers(lambda m, z: m.plain(z).tanh().squeeze()),
    "complex output": lambda: Layers(lambda m, z: torch.complex(m.plain(z), m.a(z))),
}


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("name", MODULES)
def test_the_copy_computes_the_same_signals_and_gradients(name, precision):
    module = MODULES[name]()
    before = copy.deepcopy(module.state_dict())
    decoder = prepare(module, precision=precision)
    z = torch.randn(3, decoder.k, requires_grad=True)
    signals = decoder(z)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    expected = getattr(module, "module", module).eval()(z.view(3, *decoder.latent_shape)).flatten(1)
    assert decoder.is_complex == expected.is_complex() and signals.dtype.to_real() == getattr(torch, precision)
    torch.testing.assert_close(signals.to(expected.dtype), expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.real.sum(), z) for x in (signals, expected)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_runs_in_single(dtype):
    module = convolutional().to(dtype).eval()
    decoder, z = prepare(module), torch.randn(2, 5, 1, 1)
    assert module[0].weight.dtype == dtype
    torch.testing.assert_close(decoder(z.flatten(1)), module.float()(z).flatten(1))


def test_complex_weights_and_plain_tensor_attributes_follow_the_precision():
    module = Layers(lambda m, z: (m.plain(z) @ m.mixing) * m.phase)
    module.mixing, module.phase = torch.randn(12, 12), nn.Parameter(torch.randn(12, dtype=torch.complex64))
    z = torch.randn(2, 4)
    torch.testing.assert_close(prepare(module, precision="float64")(z).to(torch.complex64), module(z))
    assert module.mixing.dtype == torch.float32


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_caller_may_have_turned_gradients_off(mode):
    module = convolutional()
    with mode():
        decoder = prepare(module)
    z = torch.ones(1, 5, requires_grad=True)
    assert torch.autograd.grad(decoder(z).sum(), z)[0].any()


def test_a_forward_that_works_in_place_leaves_the_latent_alone():
    z = torch.ones(2, 4)
    prepare(Layers(lambda m, z: m.plain(z.mul_(0.7))))(z)
    assert torch.equal(z, torch.ones(2, 4))


def test_a_class_that_pickles_as_its_base_survives_being_copied():
    class Doubled(nn.Linear):
        def forward(self, z):
            return 2 * super().forward(z)

        def __reduce__(self):
            return nn.Linear, (3, 8), vars(self)

    module, z = Doubled(3, 8), torch.ones(1, 3)
    torch.testing.assert_close(prepare(module)(z), module(z))


def holding_a_lock():
    module = convolutional()
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Layers(lambda m, z: m.c(F.dropout(m.hidden(z)))), "random even in eval mode"),
        (lambda: Layers(lambda m, z: m.plain(z + 1e-2 * torch.randn_like(z))), "random even in eval mode"),
        (lambda: convolutional(track_running_stats=False), "other latents in its batch"),
        (lambda: Layers(lambda m, z: m.plain(z / z.norm())), "other latents in its batch"),
        (lambda: Layers(lambda m, z: m.plain(z) / len(z)), "other latents in its batch"),
        (lambda: Layers(lambda m, z: m.plain(z).detach()), "no gradient"),
        (lambda: convolutional, "must be a torch.nn.Module"),
        (lambda: Layers(lambda m, z: (m.plain(z), z)), "returned a tuple"),
        (lambda: Layers(lambda m, z: m.plain(z).T), r"returned shape \(12, 3\)"),
        (lambda: Layers(lambda m, z: m.b(z)), r"is latent_shape = \[4\] right"),
        (lambda: Layers(lambda m, z: m.plain(z.double())), "fixed precision"),
        (lambda: nn.Conv2d(2, 3, 1), "give it, as in latent_shape"),
        (holding_a_lock, "cannot be copied"),
    ],
)
def test_unfit_modules_are_refused(make, message):
    module, state = make(), torch.get_rng_state()
    with pytest.raises(InputError, match=message):
        prepare(module)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("shapes", [{"latent_shape": [0]}, {"shape": [5, 5]}, {"shape": [-3, -4]}])
def test_wrong_shapes_are_refused(shapes):
    with pytest.raises(InputError, match=f"^{next(iter(shapes))} = "):
        prepare(Layers(Layers.plain), **shapes)


@pytest.mark.parametrize("option", [{"latent_shape": [2, 2]}, {"precision": "float32"}, {"shape": [3, 4]}])
def test_an_option_is_not_ignored_for_a_decoder_that_is_already_prepared(option):
    decoder = prepare(Layers(Layers.plain))
    assert prepare(decoder, [4], device="cpu", precision="float64", shape=[12]) is decoder
    with pytest.raises(InputError, match=f"already prepared with another {next(iter(option))}"):
        gcs_ray.load_prior("module", module=decoder, **option)


def test_weights_are_refused_for_a_function(tmp_path):
    torch.save(nn.Linear(2, 3).state_dict(), tmp_path / "g.pth")
    for kind in ("module", "diffusion"):
        with pytest.raises(InputError, match=r"weights needs a torch\.nn\.Module"):
            gcs_ray.load_prior(kind, module=lambda x, sigma=0: x, weights=tmp_path / "g.pth", shape=[3])
