"""`python -m gcs_jobs.packages FOLDER REQUIREMENT...`: a Slurm job's extra packages.

They go into a virtual environment in FOLDER that also sees all of this interpreter's, so pip fetches only what is
missing and changes nothing outside. It is made once, and its interpreter is printed.
"""

import hashlib
import importlib.util
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import filelock

from gcs_ray.runtime.errors import InputError


def python_with(requirements: list[str], folder: Path) -> Path:
    home = folder / f"packages-{hashlib.sha256(repr([sys.prefix, requirements]).encode()).hexdigest()[:16]}"
    python, complete = home / "bin/python", home / "complete"
    with filelock.FileLock(f"{home}.lock"):
        if not complete.exists():
            venv.create(home, clear=True, symlinks=True, with_pip=not importlib.util.find_spec("pip"))
            outer = [*filter(None, [site.ENABLE_USER_SITE and site.getusersitepackages()]), *site.getsitepackages()]
            lines = (f"import site; site.addsitedir({place!a})\n" for place in outer)
            Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}), "outer.pth").write_text("".join(lines))
            pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements]
            done = subprocess.run(pip, capture_output=True, text=True, check=False)
            if done.returncode:
                raise InputError(f"pip could not install the job's packages:\n{done.stderr.strip()}")
            complete.touch()
    return python


if __name__ == "__main__":
    try:
        print(python_with(sys.argv[2:], Path(sys.argv[1]).resolve()))
    except InputError as error:
        sys.exit(str(error))
