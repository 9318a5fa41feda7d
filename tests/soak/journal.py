"""One pipe that every process writes to, unbuffered.

A short write to a pipe is atomic, so the events of all processes get one order, which agrees with real time. And
unlike a file, a pipe still takes them while the disk is full.
"""

import json
import os
import select

VARIABLE = "SOAK_JOURNAL"


def write(*event, to=None):
    line = json.dumps(event).encode() + b"\n"
    assert len(line) <= select.PIPE_BUF, event
    os.write(to or int(os.environ[VARIABLE]), line)
