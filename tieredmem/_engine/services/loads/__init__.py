"""Running loaders: once for all who ask, on any thread or loop, and never over a newer write.

`service` decides what a call gets, `flights` keeps who waits for what, and `runner` takes a load from start to store.
"""

from .bypass import Bypass
from .options import Lent, Loader, LoadOptions, LoadRequest, Tap, overtaking
from .runner import LoadRunner
from .service import Loads

__all__ = ["Bypass", "Lent", "LoadOptions", "LoadRequest", "LoadRunner", "Loader", "Loads", "Tap", "overtaking"]
