"""What the private Ray runs to start a worker: `fork_client.py SOCKET COMMAND...` asks `forks.py` for one.

It is run as a script, and imports next to nothing, so that it starts at once.
"""

import marshal
import os
import socket
import sys


def main(place: str, *command: str) -> None:
    has_own_environment = any(word.startswith("--serialized-runtime-env-context") for word in command)
    script = next(at for at, word in enumerate(command) if word.endswith("default_worker.py"))
    arguments = [word for word in command[script:] if not word.startswith("--language=")]  # That is for Ray's launcher.
    with socket.socket(socket.AF_UNIX) as connection:
        if has_own_environment or connection.connect_ex(place):  # Or the server was killed.
            os.execv(command[0], command)
        connection.sendall(marshal.dumps((arguments, dict(os.environ))))
        connection.recv(1)  # This returns when the worker has ended, as Ray expects of the process that it started.


if __name__ == "__main__":
    main(*sys.argv[1:])
