"""Find out whether another machine has the same files. It runs there as a script, so it imports nothing of ours."""

import hashlib
import json
import sys
from pathlib import Path

ANSWER = "same files: "


def stamp(paths: list[str], most_bytes: int) -> str:
    """A digest of the names and sizes of these files and folders; of their content too, up to `most_bytes` in all."""
    files = {
        f"{index}/{file.relative_to(path).as_posix()}": file
        for index, path in enumerate(map(Path, paths))
        for file in [path, *path.rglob("*")]
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    }
    sizes = sorted((name, file.stat().st_size) for name, file in files.items())
    digest = hashlib.sha256(json.dumps(sizes).encode())
    for name, _ in sizes if sum(size for _, size in sizes) <= most_bytes else ():
        digest.update(files[name].read_bytes())
    return digest.hexdigest()


def _is_same(paths: list[str], most_bytes: int, expected: str) -> bool:
    try:
        return stamp(paths, most_bytes) == expected
    except OSError:
        return False


if __name__ == "__main__":
    print(ANSWER + json.dumps([_is_same(*question) for question in json.loads(Path(sys.argv[1]).read_bytes())]))
