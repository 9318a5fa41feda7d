"""Running loaders: once for all who ask, on any thread or loop, and never over a newer write.

`service` decides what a call gets, `flights` keeps who waits for what, and `runner` takes a load from start to store.
"""

from .options import Loader, LoadOptions, LoadRequest
from .runner import LoadRunner
from .service import Loads

__all__ = ["LoadOptions", "LoadRequest", "LoadRunner", "Loader", "Loads"]
