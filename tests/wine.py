"""Mends a fault of Wine 8. `make windows` installs this file as that Python's `sitecustomize`.

Wine refuses a non-blocking `send` while another thread is in one on the same socket. asyncio takes the refusal to mean
that its loop's wake-up socket is full, and so drops the wake-up. Windows refuses only if the socket is full.
"""

import socket
import time

_WAKE_UP = b"\0"
_TRIES = 1000
_send = socket.socket.send


def send(self, data, flags=0):
    for _ in range(_TRIES if data == _WAKE_UP else 0):
        try:
            return _send(self, data, flags)
        except BlockingIOError:
            time.sleep(0.001)
    return _send(self, data, flags)


socket.socket.send = send
