import gzip
import hashlib

import pytest

from gcs_ray.data.mnist import download_mnist
from gcs_ray.runtime.errors import InputError

CONTENT = bytes(range(256))
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "mirror.gz"


def test_the_file_is_fetched_once(mirror):
    mirror.write_bytes(gzip.compress(CONTENT))
    path = download_mnist(mirror.as_uri(), SHA256)
    mirror.unlink()
    assert download_mnist(mirror.as_uri(), SHA256) == path
    assert gzip.decompress(path.read_bytes()) == CONTENT


@pytest.mark.parametrize(
    ("served", "message"),
    [
        (gzip.compress(b"other", mtime=0), "wrong checksum"),
        (gzip.compress(CONTENT, mtime=0)[:-9], "could not download"),
        (b"<html>Sign in</html>", "could not download"),
        (None, "could not download.*--data"),
    ],
    ids=["other content", "cut short", "a web page", "absent"],
)
def test_a_bad_download_is_not_kept(served, message, mirror):
    if served:
        mirror.write_bytes(served)
    with pytest.raises(InputError, match=message):
        download_mnist(mirror.as_uri(), SHA256)
    assert not (mirror.parent / "cache").exists()
