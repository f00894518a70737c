"""Adds the two things setup.cfg cannot describe: the start-up hook and the configs."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildPy(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            site_packages = Path(self.get_finalized_command("install").install_lib)
        else:
            site_packages = Path(self.build_lib)
            configs = site_packages / "mmrel" / "configs"
            shutil.rmtree(configs, ignore_errors=True)
            shutil.copytree("configs", configs, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy("mmrel.pth", site_packages)


setup(cmdclass={"build_py": BuildPy})
