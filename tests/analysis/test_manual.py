"""The examples in the guides to tables, figures and tuning."""

import shlex
import tomllib

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

from gcs_ray.cli import main
from gcs_ray.sweep.spec.reading import parse_spec


@pytest.fixture
def blocks(manual):
    return lambda language, *pages: [code for page in pages for code in manual(f"how-to/{page}").blocks(language)]


@pytest.fixture
def out(sweep):
    """With the networks of the preset digits."""
    for network, wins in (("low coherence", 3), ("high coherence", 1)):
        sweep.cell(20, [1e-9] * wins + [0.5] * (4 - wins), network=network).cell(40, [1e-9], network=network)
    return sweep.write().as_posix()


def test_the_python_runs_and_plain_pandas_agrees(out, blocks):
    names = {}
    plt.switch_backend("agg")
    for code in blocks("python", "tables.md", "figures.md"):
        exec(code.replace("runs/digits", out), names)
    plt.close("all")
    ours = names["drawing"].numbers["success"]
    assert list(ours) == [0.75, 1, 0.25, 1]
    assert sorted(names["cells"].agg(lambda rre: (rre < 1e-5).mean())) == sorted(ours)


def test_the_commands_run(out, blocks):
    for line in "".join(blocks("sh", "tables.md", "figures.md")).splitlines():
        words = [out if word == "runs/digits" else word for word in shlex.split(line.partition(" > ")[0])]
        result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
        assert result.exit_code == 0 and result.stdout, (line, result.output)


def test_the_parts_of_specs_are_valid(tmp_path, blocks):
    rest = {"m": [20], "networks": [{"kind": "random", "widths": [2, 8]}], "measurements": [{"kind": "gaussian"}]}
    for folder, pixels in {"validation": [[0, 1]], "test": [[1, 0]]}.items():
        (tmp_path / "slices" / folder).mkdir(parents=True)
        plt.imsave(tmp_path / "slices" / folder / "0.png", pixels)
    figure, style, tune, adaptive = (
        parse_spec(rest | tomllib.loads(text), tmp_path) for text in blocks("toml", "figures.md", "tuning.md")
    )
    assert (figure.figures[0].y, style.settings.style["font"]) == ("iterations", "serif")
    assert (tune.tune.signal, adaptive.adaptive.precision) == ("validation", 2)
