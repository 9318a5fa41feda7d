"""Waiting, waking and handing work over, among any threads and event loops."""
