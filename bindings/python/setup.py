"""Puts the launcher, the plugins and the library into the wheel. It needs the whole repository, Go, gcc and make."""

import os
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

REPOSITORY = Path(__file__).resolve().parents[2]


class BuildWithBinaries(build_py):
    def run(self) -> None:
        super().run()
        if not (REPOSITORY / "go.mod").exists():
            raise SystemExit("gorun's wheel is built from a clone of its repository: pip install CLONE/bindings/python")
        package = Path(self.build_lib).resolve() / "gorun"
        environment = {**os.environ, "GORUN_WHEEL_DIR": str(package)}
        subprocess.run(["make", "-C", str(REPOSITORY), "wheel-files"], env=environment, check=True)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class WithBinaries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(distclass=WithBinaries, cmdclass={"build_py": BuildWithBinaries, "bdist_wheel": WheelForAnyPython})
