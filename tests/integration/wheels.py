"""Environments with ddprun's wheel in them."""

import re
import shutil
import subprocess

import pytest
from support import CACHE, DDPRUN, ROOT

PIP = CACHE / "wheel-tools/bin/pip"


def frameworks_python():
    if not (CACHE / "frameworks/.ready").exists():
        pytest.skip("`make test-frameworks` installs the frameworks")
    return CACHE / "frameworks/bin/python"


def wheel_of_the_build(folder):
    """As `make dist` makes it, but of the binary under test."""
    if not PIP.exists():
        pytest.skip(f"the tools that build wheels are not in {CACHE}")
    for name in ("bin", "share"):
        (folder / name).mkdir()
    subprocess.run(["strip", "-o", folder / "bin/ddprun", DDPRUN], check=True)
    shutil.copytree(ROOT / "man", folder / "share/man/man1")
    flags = ["--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", folder]
    subprocess.run([PIP, "wheel", *flags, f"--config-settings=cmake.define.DDPRUN_PREBUILT={folder}", ROOT], check=True)
    return next(folder.glob("*.whl"))


def environment_over(python, folder):
    """An empty environment that also sees the packages of `python`. Gives its Python."""

    def site_folders(python):
        code = "import sys; print(*(p for p in sys.path if p.endswith('site-packages')), sep='\\n')"
        return subprocess.run([python, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout

    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (next(folder.glob("lib/python3*/site-packages")) / "base.pth").write_text(site_folders(python))
    return folder / "bin/python"


def install(wheel, python, *flags, **options):
    command = [PIP, "--python", python, "install", "--quiet", "--disable-pip-version-check", *flags, wheel]
    subprocess.run(command, check=True, **options)


def copy_command(script, python):
    """Puts a package's command beside `python`, as if the package had been installed there."""
    copy = python.with_name(script.name)
    copy.write_text(re.sub(re.escape(str(script.with_name("python"))) + r"[\d.]*", str(python), script.read_text()))
    copy.chmod(0o755)
