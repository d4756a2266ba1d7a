"""Puts this Python on Underpin's unwinder. A .pth file imports it at start-up.

It imports nothing that Python has not loaded already, since each module would cost time.
"""

import _imp
import os


def _load() -> None:
    """Opens start.so, whose constructor does the work."""
    path = os.path.join(os.path.dirname(__file__), "underpin.libs", "start.so")
    assert __spec__ is not None
    try:
        _imp.create_dynamic(type(__spec__)("start", None, origin=path))
    except ImportError:
        # It is no extension module, so that one file suits every release of Python.
        pass


if os.environ.get("UNDERPIN_PYTHON") != "0":
    _load()
