"""The portable binaries and the wheels. `make test-packaging` builds what these need."""

import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest
from container import Container
from support import CACHE, ROOT, free_port, need_namespaces, torch_python
from wheels import copy_command, environment_over, frameworks_python, install

pytestmark = pytest.mark.packaging
PORTABLE = ROOT / "dist/ddprun"
BINARIES = {"x86_64": PORTABLE, "aarch64": ROOT / "dist/ddprun-aarch64"}
INSIDE = ("capture", "reader")
TOOLCHAIN = CACHE / "toolchain"
SYSROOT = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot"


def wheel_for(architecture):
    [path] = (ROOT / "dist").glob(f"*manylinux_2_17_{architecture}*.whl")
    return path


def output_of(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.mark.parametrize(("architecture", "machine"), [("x86_64", "X86-64"), ("aarch64", "AArch64")])
def test_portable_binary_needs_only_glibc_2_17(architecture, machine):
    binary = BINARIES[architecture]
    assert machine in output_of("readelf", "--file-header", binary)
    dynamic = output_of("readelf", "--dynamic", binary)
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic
    glibc = {"libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0"}
    assert set(re.findall(r"Shared library: \[(?!ld-linux-)(.*)\]", dynamic)) <= glibc
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", output_of("readelf", "--version-info", binary)))) <= 17


@pytest.mark.parametrize("file", ["dist/ddprun-aarch64", *(f"build-dist-aarch64/lib{name}.so" for name in INSIDE)])
def test_arm_files_load_where_pages_are_64_kib(file):
    """As they are in the kernels for Grace."""
    lines = output_of("readelf", "--segments", "--wide", ROOT / file).splitlines()
    assert {line.split()[-1] for line in lines if " LOAD " in line} == {"0x10000"}


def test_arm_capture_library_needs_nothing_of_libgcc():
    """It is linked against nothing, so a program without libgcc would fail to start."""
    assert "__aarch64_" not in output_of("readelf", "--dyn-syms", "--wide", ROOT / "build-dist-aarch64/libcapture.so")


def test_library_inside_it_has_no_rpath(box):
    script = "readelf --dynamic $(grep -o '/.*libddprun-capture.*' /proc/self/maps | uniq)"
    dynamic = box.run("--no-python", "sh", "-c", script, program=PORTABLE).stdout
    assert "SYMTAB" in dynamic and "PATH" not in dynamic


def test_portable_binary_reads_no_openssl_settings_from_the_folder_it_was_built_in(box):
    need_namespaces()
    no_ciphers = box.write("openssl.cnf", "openssl_conf = a\n[a]\nproviders = b\n[b]\nnull = c\n[c]\nactivate = 1\n")
    plant = f'mount --bind {no_ciphers} {TOOLCHAIN}/ssl/openssl.cnf && exec "$@"'
    options = {"program": PORTABLE, "prefix": ["unshare", "--mount", "sh", "-c", plant, "-"]}
    flags = ["--nnodes=2", f"--master-port={free_port()}", "--rdzv-conf=timeout=30", "--no-python", "true"]
    nodes = [box.start(f"--node-rank={n}", *flags, env={"DDPRUN_TOKEN": "secret"}, **options) for n in (0, 1)]
    assert [node.code for node in nodes] == [0, 0]


@pytest.mark.parametrize("architecture", BINARIES)
def test_tarball_and_wheel_have_the_manual_completions_and_licences(architecture):
    [path] = (ROOT / "dist").glob(f"*-{architecture}.tar.gz")
    with tarfile.open(path) as tarball, zipfile.ZipFile(wheel_for(architecture)) as wheel:
        in_both = [
            {part for name in each for part in name.split("/")} for each in (tarball.getnames(), wheel.namelist())
        ]
    names = set.intersection(*in_both)
    assert {page.name for page in (ROOT / "man").iterdir()} | {"ddprun", "_ddprun", "ddprun.fish"} <= names
    assert {"fmt", "spdlog", "nlohmann_json", "tomlplusplus", "libopenssl-static"} <= names


@pytest.mark.parametrize("libraries", ["/lib/x86_64-linux-gnu", SYSROOT / "lib64"], ids=["this glibc", "glibc 2.17"])
def test_diagnoses_a_crash_as_pid_1_in_a_root_with_only_glibc(box, libraries):
    program = box.compile(
        "crash", "crash.c", "-rdynamic", "-pthread", compiler=str(TOOLCHAIN / "bin/x86_64-conda-linux-gnu-gcc")
    )
    files = {"ddprun": PORTABLE, "crash": program, "lib64/ld-linux-x86-64.so.2": f"{libraries}/ld-linux-x86-64.so.2"}
    folder = "lib64" if libraries == SYSROOT / "lib64" else "lib"
    for name in ("libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0"):
        files[f"{folder}/{name}"] = f"{libraries}/{name}"
    with Container(box, files, shared=()) as container:
        run = container.start("/ddprun", "--nproc=2", "--no-python", "/crash")
        assert run.code == 139
    assert "error[segfault]" in run.stderr and "address 0x0" in run.stderr


@pytest.mark.parametrize("architecture", BINARIES)
def test_wheel_holds_the_portable_binary_and_passes_auditwheel(architecture):
    path = wheel_for(architecture)
    audit = " ".join(output_of(CACHE / "wheel-tools/bin/auditwheel", "show", path).split())
    assert f'consistent with the following platform tag: "manylinux_2_17_{architecture}"' in audit
    with zipfile.ZipFile(path) as wheel:
        [binary] = [name for name in wheel.namelist() if name.endswith("/scripts/ddprun")]
        assert wheel.read(binary) == BINARIES[architecture].read_bytes()


def test_without_a_compiler_the_wheel_installs_and_serves_accelerate_launch(box):
    python = environment_over(frameworks_python(), box.folder / "env")
    only_python = {"PATH": str(python.parent)}
    install(wheel_for("x86_64"), python, "--only-binary=:all:", env=os.environ | only_python)
    assert python.with_name("py-spy").exists() and (box.folder / "env/share/man/man1/ddprun.1").exists()
    copy_command(frameworks_python().with_name("accelerate"), python)
    settings = (
        "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 2\nmixed_precision: bf16\n"
    )
    box.write("settings.yaml", f"{settings}main_process_port: {free_port()}\n")
    script = (ROOT / "tests/integration/launch/frameworks/with_accelerate.py").read_text()

    def launch(script, replace):
        box.write("train.py", script)
        env = only_python | {"DDPRUN_REPLACE_TORCHRUN": replace}
        return box.run(
            "launch", "--config_file=settings.yaml", "train.py", program=python.with_name("accelerate"), env=env
        )

    def take_result():
        result = json.loads((box.folder / "result.json").read_text())
        (box.folder / "result.json").unlink()
        return result

    script += "assert accelerator.mixed_precision == 'bf16'\n"
    assert launch(script, None).code == 0 and not list(box.folder.glob("run*.json"))
    expected = take_result()
    run = launch(script, "1")
    assert (run.code, run.report["outcome"]) == (0, "succeeded"), run.stderr
    assert take_result() == expected and (expected["world"], len(expected["losses"])) == (2, 6)

    fault = "    if (accelerator.process_index, len(losses)) == (1, 3): import ctypes; ctypes.string_at(0)\n    loss = "
    run = launch(script.replace("    loss = ", fault), "1")
    assert run.code == 139 and "error[segfault]: rank 1 " in run.stderr and "train.py:14" in run.said
    assert run.stderr.splitlines()[-1].startswith("report: ")


def test_pip_compiles_it_from_a_git_url_and_it_trains_the_demo(box):
    python = environment_over(torch_python(), box.folder / "env")
    install(f"git+file://{ROOT}", python)
    ddprun = python.with_name("ddprun")
    assert ddprun.read_bytes()[:4] == b"\x7fELF" and (box.folder / "env/share/man/man1/ddprun.1").exists()
    assert not python.with_name("torchrun").exists()
    version = box.run("-m", "torch.distributed.run", "--version", program=python, env={"DDPRUN_REPLACE_TORCHRUN": 1})
    assert version.stdout.startswith("ddprun ")

    # The environment is not activated, and the Python on PATH has no torch.
    run = box.run("--nproc", 3, ROOT / "docs/examples/main.py", program=ddprun, python=sys.executable)
    losses = [float(line.split()[-1]) for line in run.stdout.splitlines() if "loss" in line]
    assert run.code == 0 and losses[-1] < losses[0] / 5
