"""The portable binary and the pip package. `make test-packaging` builds what these need."""

import os
import re
import subprocess
import sys
import tarfile

import pytest
from container import Container
from support import CACHE, ROOT, free_port, need_namespaces, torch_python

pytestmark = pytest.mark.packaging
PORTABLE = ROOT / "dist/ddprun"
TOOLCHAIN = CACHE / "toolchain"
SYSROOT = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot"


def output_of(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_portable_binary_needs_only_glibc_2_17():
    dynamic = output_of("readelf", "--dynamic", PORTABLE)
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic
    glibc = {"libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0", "ld-linux-x86-64.so.2"}
    assert set(re.findall(r"Shared library: \[(.*)\]", dynamic)) <= glibc
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", output_of("readelf", "--version-info", PORTABLE)))) <= 17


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


def test_tarball_has_the_manual_completions_and_licences():
    [path] = (ROOT / "dist").glob("*.tar.gz")
    with tarfile.open(path) as tarball:
        names = {os.path.basename(name) for name in tarball.getnames()}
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


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_the_native_binary_and_it_trains_the_demo(box, source):
    environment = box.folder / "env"
    subprocess.run([torch_python(), "-m", "venv", "--system-site-packages", environment], check=True)
    pip = environment / "bin/pip"
    if source == "wheel":
        output_of(pip, "wheel", "--no-deps", "--wheel-dir", box.folder, ROOT)
    output_of(pip, "install", next(box.folder.glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}")
    ddprun = environment / "bin/ddprun"
    assert ddprun.read_bytes()[:4] == b"\x7fELF" and (environment / "share/man/man1/ddprun.1").exists()
    assert not (environment / "bin/torchrun").exists()

    # The environment is not activated, and the Python on PATH has no torch.
    run = box.run("--nproc", 3, ROOT / "docs/examples/main.py", program=ddprun, python=sys.executable)
    losses = [float(line.split()[-1]) for line in run.stdout.splitlines() if "loss" in line]
    assert run.code == 0 and losses[-1] < losses[0] / 5
