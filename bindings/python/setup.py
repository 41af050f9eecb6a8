"""Puts the launcher, the plugins and the library into the wheel. It needs the whole repository, Go, gcc and make."""

import os
import re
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
        """The platform is glibc 2.28, unless the binaries name a later version."""
        package = Path(self.get_finalized_command("build_py").build_lib) / "gorun"
        binaries = [*package.glob("bin/*"), *package.glob("lib/*")]
        needs = [int(minor) for file in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", file.read_bytes())]
        platform = super().get_tag()[2]
        return "py3", "none", re.sub("^linux", f"manylinux_2_{max(28, *needs)}", platform) if needs else platform


class WithBinaries(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(distclass=WithBinaries, cmdclass={"build_py": BuildWithBinaries, "bdist_wheel": WheelForAnyPython})
