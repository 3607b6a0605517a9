"""Federated learning over fading wireless links under a deadline.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a command pays only for the
libraries that it needs.
"""

import importlib
from typing import Any

import lazy_loader

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    return importlib.import_module("importlib.metadata").version("fadeline") if name == "__version__" else _public(name)
