"""Finds the binaries that come with the package."""

from pathlib import Path


def bundled(name: str) -> Path:
    """Return the path of, say, bin/gorun: in the wheel, or in the clone that the package is imported from."""
    package = Path(__file__).resolve().parent
    in_clone = [package.parents[3]] if package.parts[-4:-1] == ("bindings", "python", "src") else []
    for root in [package, *in_clone]:
        if (root / name).exists():
            return root / name
    raise FileNotFoundError(f"{name} is missing from {package}: install gorun's wheel, or run make in the clone")
