"""A large data set on S3, which the driver reads item by item for Ray's workers."""

import sys

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import tomli_w

pytestmark = pytest.mark.slow
UPLOAD = "import pyarrow.fs, sys; pyarrow.fs.copy_files(sys.argv[1], sys.argv[2])"


def test_the_same_items_come_from_s3_and_from_a_disk_and_a_changed_one_is_noticed(s3, shell, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (300, 256, 256), dtype=np.uint8)
    (tmp_path / "data/volumes").mkdir(parents=True)
    np.save(tmp_path / "data/a.npy", images)
    with h5py.File(tmp_path / "data/b.h5", "w") as file:
        file["images"], file["labels"] = images[::-1], range(300)
    for number, volume in enumerate(np.split(images, 3)):
        nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), tmp_path / f"data/volumes/{number}.nii")

    def upload():
        shell.run(sys.executable, "-c", UPLOAD, tmp_path / "data", f"s3://sweeps/data?endpoint_override={s3}")

    def run(place, *words, status=0):
        names = "a.npy", "b.h5:images", "volumes"
        spec = {"trials": 3, "measurements": [{"kind": "inpaint"}], "m": 999, "solvers": [{"kind": "adjoint"}]}
        spec["signals"] = [{"kind": "dataset", "name": name, "data": place.format(name)} for name in names]
        (tmp_path / "sweep.toml").write_text(tomli_w.dumps(spec | {"figures": [{"y": "psnr"}]}))
        return shell.gcs_ray("run", "sweep.toml", *words).ends_with(status).log

    upload()
    on_s3 = f"s3://sweeps/data/{{}}?endpoint_override={s3}"
    assert run(on_s3, "--out", "remote", "--workers", "1").count("Reading") == 3
    run("data/{}", "--out", "local", "--local")
    remote, local = (pd.read_parquet(tmp_path / out / "results").sort_values("trial_id") for out in ("remote", "local"))
    for column in ("trial_id", "item_name", "rre"):
        assert remote[column].tolist() == local[column].tolist() and len(local) == 9
    assert "Reading" not in run(on_s3, "--out", "remote")

    np.load(tmp_path / "data/a.npy", "r+")[150, 0, 0] ^= 1
    upload()
    assert "--update" in run(on_s3, "--out", "remote", status=2)
