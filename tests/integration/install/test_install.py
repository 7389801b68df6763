"""Configuring and installing from source. test_packaging.py has what needs a build of its own."""

import pytest
from support import BUILD, ROOT


def test_cmake_installs_the_binary_the_manual_and_the_completions(box):
    assert box.run("--install", BUILD, "--prefix", box.folder, program="cmake").code == 0
    assert box.run("--version", program=box.folder / "bin/ddprun").stdout.startswith("ddprun 0.")
    assert {page.name for page in box.folder.glob("share/man/*/*")} == {page.name for page in ROOT.glob("man/*")}
    for shell, path in {
        "bash": "bash-completion/completions/ddprun",
        "zsh": "zsh/site-functions/_ddprun",
        "fish": "fish/vendor_completions.d/ddprun.fish",
    }.items():
        assert (box.folder / "share" / path).read_text() == box.run("--print-completion", shell).stdout


def configure(box, *flags, **options):
    return box.run("-S", ROOT, "-B", "build", *flags, program="cmake", **options)


@pytest.mark.parametrize(
    ("absent", "packages"),
    [(["spdlog"], "libspdlog-dev"), (["nlohmann_json", "OpenSSL"], "nlohmann-json3-dev libssl-dev")],
)
def test_a_build_names_every_package_that_it_lacks_and_no_other(box, absent, packages):
    run = configure(box, *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in absent))
    assert run.code == 1 and f"apt-get install {packages}\n" in run.stderr


def test_a_build_without_a_compiler_names_it_and_works_once_it_is_there(box):
    run = configure(box, env={"CXX": "absent++"})
    assert run.code == 1 and "apt-get install g++ libboost1.81-dev" in run.stderr
    assert configure(box).code == 0
