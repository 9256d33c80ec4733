"""What `gcs-ray submit` refuses, and what it writes, without any cluster."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from gcs_jobs.bundle import make_bundle
from gcs_jobs.job import make_job
from gcs_ray.cli import main
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import read_spec

AWKWARD = "a b 'c' \"d\" $(touch pwned) `touch pwned` $HOME \\ 100%j {{ é }}\n#SBATCH --next"
SPEC = """
m = [4]
[[networks]]
kind = "random"
widths = [2, 8]
[[measurements]]
kind = "subsampled"
basis = "venv/basis.npy"
"""
SLURM = "--to", "slurm"
KUBERAY = "--to", "kuberay", "--image", "registry.example/lab/gcs-ray:1"
S3 = "--out", "s3://bucket/name"
TARGETS = pytest.mark.parametrize("target", [(), SLURM, KUBERAY], ids=["ray", "slurm", "kuberay"])
# Stands in for the interpreter, and notes the arguments of `-m gcs_ray`.
PYTHON = """#!/bin/sh
[ "$2" = -c ] || printf '%s\\0' "$PWD" "$PYTHONPATH" "$GIVEN" "$@" > "$NOTES"
"""


@pytest.fixture(autouse=True)
def spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("venv").mkdir()
    np.save("venv/basis.npy", np.eye(8))
    (path := tmp_path / f"{AWKWARD}.toml").write_text(SPEC)
    yield path
    assert not list(tmp_path.rglob("pwned"))


def submit(*words, status=0):
    result = CliRunner().invoke(main, ["submit", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output if status else result.stdout


@pytest.fixture
def python(tmp_path, monkeypatch):
    (path := tmp_path / f"python {AWKWARD}").write_text(PYTHON)
    path.chmod(0o755)
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    return path


def received(*shell):
    """The folder, first place for imports, variable GIVEN and arguments with which a real shell starts the sweep."""
    subprocess.run(shell, check=True)
    folder, path, given, *words = Path(os.environ["NOTES"]).read_text().split("\0")[:-1]
    return Path(folder), Path(path.partition(":")[0]), given, words


def test_an_entrypoint_keeps_its_words(spec, python):
    out, began = f"/results/{AWKWARD}", int(time.time())
    entrypoint = submit(spec, "--out", out, "--gpus", 0.25, "--workers", 3, "--python", python, "--dry-run")
    expected = ["-m", "gcs_ray", "run", "spec.toml", "--out", out, "--workers", "3", "--gpus", "0.25"]
    *words, option, asked_at = received("sh", "-c", entrypoint)[-1]
    assert (words, option) == (expected, "--asked-at") and began <= float(asked_at) <= time.time()


def test_a_slurm_script_keeps_its_words_and_runs_a_snapshot(spec, python, tmp_path):
    line = spec, *SLURM, "--out", AWKWARD, "--python", python, "--env", f"GIVEN={AWKWARD}", "--print"
    submit(*line)
    here, folder, given, words = received("bash", "-c", f"cd /\n{submit(*line)}")
    assert (here, given) == (tmp_path, AWKWARD)
    assert words[4:-2] == [str(folder / "spec.toml"), "--out", str(tmp_path / AWKWARD), "--gpus", "0.0"]
    assert list((tmp_path / AWKWARD / "jobs").glob("*/")) == [folder], "the same sweep has the same bundle"
    cells = make_plan(read_spec(spec)).cell_ids
    Path("venv/basis.npy").unlink()
    assert make_plan(read_spec(folder / "spec.toml")).cell_ids == cells
    assert received("sh", str(folder / "run.sh"), *words[-2:])[-1] == [*words[1:4], "spec.toml", *words[5:]]


def test_a_slurm_script_asks_for_what_the_user_gave(spec):
    options = "--nodes 3 --gpus-per-node 2 --gpus 0.25 --memory 32 --partition gpu --account lab --time 1-00"
    setup = "--setup", "module load cuda", "--setup", 'source "$HOME/env.sh"'
    script = submit(spec, *SLURM, *options.split(), *setup, "--sbatch=--qos=long", "--dry-run")
    asked = "nodes=3 gres=gpu:2 cpus-per-task=8 mem=32G partition=gpu account=lab time=1-00 qos=long requeue"
    assert {f"#SBATCH --{option}" for option in asked.split()} <= set(script.partition("\n\n")[0].splitlines())
    assert '\nmodule load cuda\nsource "$HOME/env.sh"\n' in script
    assert "ray stop" not in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not Path("runs").exists()
    assert " --gpus 1.0 " in submit(spec, *SLURM, "--gpus-per-node", 1, "--dry-run")


def _manifest(spec, *words):
    options = "--nodes 3 --gpus-per-node 2 --namespace lab --secret keys --service-account runner --retries 4"
    return yaml.safe_load(submit(spec, *KUBERAY, *options.split(), *words, "--dry-run"))


def test_a_manifest_retries_and_holds_no_text_that_would_be_expanded(spec):
    manifest = _manifest(spec, "--out", f"s3://bucket/{AWKWARD}")
    assert re.fullmatch(r"[a-z][a-z0-9-]{,41}", manifest["metadata"]["generateName"])
    assert not re.search(r"[$`]", json.dumps(manifest))
    job = manifest["spec"]
    assert re.fullmatch(r"sh run.sh --asked-at [\d.]+", job["entrypoint"]) and job["backoffLimit"] == 4
    (workers,) = job["rayClusterSpec"]["workerGroupSpecs"]
    assert workers["replicas"] == 3
    assert workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
    head, worker = (group["template"]["spec"] for group in (job["rayClusterSpec"]["headGroupSpec"], workers))
    assert head["initContainers"][0]["command"] == worker["initContainers"][0]["command"]
    for container in (*head["containers"], *head["initContainers"], *worker["initContainers"]):
        assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]


def test_a_manifest_has_the_job_s_packages_and_variables(spec, monkeypatch):
    Path("needs.txt").write_text("# for the metric\nlpips>=0.1  # or later\n\n")
    monkeypatch.setenv("MINE", "$(HOME)")
    job = _manifest(spec, *S3, "--pip", "needs.txt", "--pip", "piq", "--env", "MINE", "--env", "A=b=c")["spec"]
    assert yaml.safe_load(job["runtimeEnvYAML"])["pip"] == ["lpips>=0.1", "piq"]
    for group in job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]:
        variables = {one["name"]: one["value"] for one in group["template"]["spec"]["containers"][0]["env"]}
        assert (variables["MINE"], variables["A"]) == ("$$(HOME)", "b=c")


def _closed(schema):
    """Kubernetes drops a field that it does not know, where JSON Schema would let it pass."""
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | closed
        if schema.get("type") == "object" and "properties" in schema
        else closed
    )


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD does not name KubeRay's ray.io_rayjobs.yaml")
def test_a_manifest_fits_kuberay_s_schema(spec, request):
    definition = yaml.safe_load((request.config.invocation_params.dir / os.environ["KUBERAY_CRD"]).read_text())["spec"]
    manifest = _manifest(spec, *S3, "--pip", "piq", "--env", "A=b")
    schemas = {f"{definition['group']}/{version['name']}": version["schema"] for version in definition["versions"]}
    assert manifest["kind"] == definition["names"]["kind"]
    jsonschema.Draft4Validator(_closed(schemas[manifest["apiVersion"]]["openAPIV3Schema"])).validate(manifest)


def test_a_bundle_runs_by_itself_and_is_the_same_each_time(spec, tmp_path):
    job = make_job(str(spec), "/results", {}, "python3")
    bundle = make_bundle(job)
    assert make_bundle(make_job(str(spec), "/results", {}, "python3")) == bundle
    bundle.unpack(Path("job"))
    code = "from gcs_ray.sweep import run; run.load_spec('spec.toml'); print(run.find_spec('quickstart'))"
    found = subprocess.run([sys.executable, "-c", code], cwd="job", check=True, capture_output=True, text=True)
    assert found.stdout.startswith(str(tmp_path / "job"))
    np.save("venv/basis.npy", -np.eye(8))
    assert make_bundle(make_job(str(spec), "/results", {}, "python3")).place != bundle.place


@TARGETS
def test_no_secret_is_written(spec, target, monkeypatch):
    for name in ("RAY_AUTH_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "hunter2")
    assert "hunter2" not in submit(spec, *target, *S3, "--dry-run")
    for out in ("s3://id:hunter2@bucket/name", "s3://id:hunter2/x@bucket", "s3://bucket/name?secret_key=hunter2"):
        message = submit(spec, *target, "--out", out, "--dry-run", status=2)
        assert "credentials" in message
        assert "hunter2" not in message


@TARGETS
def test_a_wrong_spec_is_refused_before_anything_else(spec, target):
    spec.write_text(SPEC.replace("[4]", "[9]"))
    assert "m = 9" in submit(spec, *target, "--out", "results", status=2)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "would be lost with the job"),
        (("--out", "results"), "would be lost with the job"),
        (("--out", "/tmp//ray/session_latest/results"), "would be lost with the job"),
        ((*KUBERAY, "--out", "/results"), "would be lost with the job"),
        (("--out", "gs://bucket/name"), "s3://BUCKET/NAME"),
        (("--to", "kuberay", *S3), "--image"),
        ((*KUBERAY, *S3, "--secret", "KEY=value"), "not a Kubernetes name"),
        ((*S3, "--partition", "gpu"), "--partition goes with --to slurm"),
        ((*S3, "--stop", "job"), "either SPEC"),
        ((*S3, "--wait", "nan"), "wait"),
        ((*S3, "--env", "A B=c"), "NAME=VALUE"),
        ((*S3, "--env", "NOT_SET_ANYWHERE"), "is not set here"),
        ((*S3, "--pip", "absent.whl"), "does not exist"),
        ((*S3, "--pip=--index-url=x"), "must be a requirement"),
        ((*S3, "--pip", "piq", "--python", "/opt/python"), "--python cannot be a path"),
        ((*KUBERAY, *S3, "--pip", "`touch pwned`"), "put those in the image"),
        ((*SLURM, "--gpus", "0.5"), "--gpus-per-node"),
        ((*SLURM, "--time", "3:59"), "4 minutes or more"),
        ((*SLURM, "--time", "2h"), "HOURS:MINUTES:SECONDS"),
        ((*SLURM, "--partition", "gpu\ntouch pwned"), "on one line"),
        ((*SLURM, "--sbatch", "qos long"), "--NAME=VALUE"),
        ((*SLURM, "--out", "venv/basis.npy"), "is a file"),
    ],
)
def test_refusals(spec, words, message):
    assert message in submit(spec, *words, "--dry-run", status=2)


def test_refusals_on_the_way_to_a_cluster(spec, monkeypatch):
    assert "http://HEAD:8265" in submit(spec, *S3, "--address", "127.0.0.1:6379", status=2)
    monkeypatch.setenv("PATH", "")
    assert "no sbatch on this machine" in submit(spec, *SLURM, status=2)


@pytest.mark.parametrize(("share", "workers"), [(1, 2), (0.6, 2), (0.3, 6)])
def test_gpu_workers_are_counted_and_given_memory(spec, share, workers):
    script = submit(spec, *SLURM, "--gpus-per-node", 2, "--gpus", share, "--dry-run")
    assert f"--cpus-per-task={workers}\n" in script and f"--mem={2 + 8 * workers}G\n" in script
    manifest = submit(spec, *KUBERAY, *S3, "--gpus-per-node", 2, "--gpus", share, "--dry-run")
    assert f"memory: {2 + 8 * workers}Gi" in manifest
    assert "--mem=" not in submit(spec, *SLURM, "--gpus-per-node", 2, "--sbatch=--mem-per-gpu=20G", "--dry-run")
