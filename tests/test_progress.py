from gcs_ray.runtime.progress import Progress


def test_plain_lines_give_an_eta_that_leaves_start_up_out(capsys, monkeypatch):
    clock = iter([0, 60, 61, 70])
    monkeypatch.setattr("gcs_ray.runtime.progress.time", type("Clock", (), {"monotonic": clock.__next__}))
    with Progress(1000, 96, "trials") as progress:
        for count in (4, 100, 100):
            progress.advance(count)
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["100 of 1,000 trials", "300 of 1,000 trials, 20.0 a second, ETA 35.0 s"]
