"""Starts the launcher that comes with the package."""

import os
import signal
import sys

from gorun._files import bundled


def _become(name: str) -> None:
    # Python ignores these two, and the ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(bundled("bin/gorun"), [name, *sys.argv[1:]], {"PYTHON_EXEC": sys.executable, **os.environ})


def gorun() -> None:
    """Run the command line as gorun, with this interpreter for Python programs."""
    _become("gorun")


def torchrun() -> None:
    """Run the command line in torchrun's style, with this interpreter."""
    _become("torchrun")
