"""Runs other people's programs, which may warn and log as they like."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.processes.scripts import HANG, ROOT


class Program:
    """Python with these arguments, in a folder of the test's. It finds its store in the variable STORE."""

    def __init__(self, folder, location, *arguments, pass_fds=()):
        self._log = folder / "output.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", *arguments],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(ROOT), "STORE": str(location)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # its children too
        self.process.wait()
        print(self.output)  # for a failure's report

    @property
    def output(self):
        return self._log.read_text()

    def ends(self):
        """Its exit status, once it has ended without a traceback."""
        status = self.process.wait(HANG)
        assert "Traceback" not in self.output
        return status

    def stop(self):
        self.process.terminate()
        return self.ends()


@contextmanager
def serving(folder, location, *arguments):
    """Gives a server and its port. It inherits a socket that is already listening, which {fd} stands for."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        server = Program(folder, location, *(each.format(fd=fd) for each in arguments), pass_fds=[fd])
    with server:
        yield server, port
