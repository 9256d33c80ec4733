"""The package of docs/how-to/plugins.md works, and is found through its entry point."""

import tomllib


def test_the_pages_package_passes_its_test_and_is_swept(manual, tmp_path, monkeypatch, trials):
    page = manual("how-to/plugins.md")
    module, test = page.blocks("python")
    project = tomllib.loads(page.blocks("toml")[0])["project"]
    # What pip would leave in site-packages.
    ((group, points),) = project["entry-points"].items()
    (metadata := tmp_path / "my_kinds-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()))
    (tmp_path / "my_kinds.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)

    exec(test, names := {})
    names["test_differences"]()
    rows = trials(measurements=[{"kind": "differences", "lag": [1, 3]}])
    assert set(rows.m) == {40 - 1, 40 - 3} and rows.rre.max() < 1e-8
