"""The GPU checks, through the real dlopen path."""

import json
import os
import subprocess
import sys
import venv

import pytest
from preflight_support import (
    RANK_MARKER,
    doctor,
    expect,
    finding,
    gpus,
    need_no_real_gpu,
    standin,
    started_ranks,
    toolkit_file,
    with_mounts,
)
from support import ROOT, torch_python, wait_until


def fake_torch(box, cuda, architectures="", hip=None):
    """Files as in a wheel, in a real virtual environment."""
    venv.create(box.folder / "env", symlinks=True)
    (site,) = (box.folder / "env").glob("lib/*/site-packages")
    box.write(site / "torch/version.py", f"__version__ = '2.9.0'\ncuda: Optional[str] = {cuda!r}\nhip = {hip!r}\n")
    box.write(site / "torch/lib/libtorch_python.so", f"\x7fELF\0{architectures}\0")
    return box.folder / "env/bin/python"


def test_doctor_shows_what_it_saw(box):
    python = fake_torch(box, "12.9", "sm_80 sm_90")
    run = box.run("doctor", env=gpus(3, NAME_1="odd\x1b[2J") | {"CUDA_VISIBLE_DEVICES": "0,1"}, python=python)
    assert run.code == 0
    for text in ("570.86.15, CUDA 12.8", "2 visible of 3", "0000:a2:00.0", "hidden", "2.27.3", "sm_80 sm_90"):
        assert text in run.stdout
    assert "\x1b" not in run.stdout
    assert "noise" not in run.stdout + run.stderr


def test_a_healthy_gpu_job_is_silent_and_never_starts_cuda(box):
    box.write("train.py", RANK_MARKER)
    run = box.run("--nproc", 2, "train.py", env=gpus(CALLS="calls") | {"OMP_NUM_THREADS": 1})
    assert (run.code, run.stdout, started_ranks(box)) == (0, "", 2)
    assert "gpu" not in run.stderr.lower() and "noise" not in run.stderr
    calls = dict(line.split() for line in (box.folder / "calls").read_text().splitlines())
    assert "nvmlShutdown" in calls and "cuInit" not in calls
    assert str(run.pid) not in calls.values()


@pytest.mark.parametrize(
    ("settings", "identifier", "severity", "word"),
    [
        ({"nvmlInit_v2": 9, "cuInit": 100}, "gpu-driver-missing", "warning", "not loaded"),
        ({"nvmlInit_v2": 18, "cuInit": 803}, "cuda-driver-mismatch", "error", "different versions"),
        ({"cuInit": 802}, "cuda-driver-mismatch", "error", "fabricmanager"),
        ({"nvmlDeviceGetHandleByIndex_v2_1": 15}, "gpu-hardware-fault", "error", "GPU 1 is lost"),
        ({"nvmlDeviceGetMemoryInfo_0": 16}, "gpu-hardware-fault", "error", "0000:a0:00.0"),
        ({"RECOVERY_1": 1}, "gpu-hardware-fault", "warning", "reset"),
        ({"RECOVERY_1": 3}, "gpu-hardware-fault", "warning", "peer-to-peer"),
        ({"RECOVERY_1": 4}, "gpu-hardware-fault", "warning", "drained"),
        ({"RECOVERY_1": 5}, "gpu-hardware-fault", "warning", "IMEX"),
        ({"REMAP_PENDING_1": 1}, "gpu-hardware-fault", "note", "next reset"),
        ({"RETIREMENT_PENDING_1": 1}, "gpu-hardware-fault", "note", "next reset"),
        ({"NUMA_NODE": 1, "PID_1": 4242, "USED_MIB_1": 70000}, "gpu-memory-held", "warning", "pid 4242"),
        ({"REMAP_FAILED_1": 1}, "gpu-hardware-fault", "warning", "remap"),
        ({"PID_1": 4242, "USED_MIB_1": 70000}, "gpu-memory-held", "warning", "pid 4242"),
        ({"COMPUTE_MODE_0": 2}, "gpu-compute-mode", "error", "PROHIBITED"),
        ({"MIG_0": 3}, "gpu-mig", "warning", "3 instances"),
        ({"LICENSED": 0}, "vgpu-unlicensed", "warning", "licence"),
        ({"ncclGetVersion": "crash"}, "gpu-probe-failed", "warning", "ncclGetVersion"),
    ],
)
def test_what_the_driver_reports_becomes_a_finding(box, settings, identifier, severity, word):
    report = doctor(box, "--nproc", 2, env=gpus(**settings))
    expect(report, identifier, severity, word)
    assert report["exit_code"] == (severity == "error")


def test_near_misses_are_no_findings(box):
    harmless = gpus(3, PID=4242, USED_MIB=900, LICENSED=1, nvmlDeviceGetMigMode=3, nvmlDeviceGetHandleByIndex_v2_0=4)
    report = doctor(box, "--nproc", 2, env=harmless)
    assert [found["id"] for found in report["findings"] if "gpu" in found["id"] or "cuda" in found["id"]] == []
    assert [gpu["index"] for gpu in report["facts"]["gpus"]] == [1, 2]


@pytest.mark.parametrize("library", ["nvml", "nvml_535"])
def test_processes_and_the_fabric_are_read_in_each_drivers_layout(box, library):
    report = doctor(box, env=gpus(1, [library], PID=4242, PROCESSES=3, USED_MIB=30 * 1024, FABRIC=2))
    expect(report, "gpu-memory-held", "warning", *(f"pid {pid} holds 10 GiB" for pid in (4242, 4243, 4244)))
    expect(report, "cuda-driver-mismatch", "warning", "NVSwitch fabric")


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ({"FABRIC": 1}, True),
        ({"FABRIC": 3, "FABRIC_STATUS": 999}, True),
        ({"FABRIC": 3}, False),
        ({"FABRIC_1": 2}, False),
    ],
)
def test_a_run_sees_a_missing_fabric_manager_without_starting_cuda(box, settings, warns):
    run = box.run("--no-python", "true", env=gpus(**settings))
    assert (run.code, "nvidia-fabricmanager" in run.stderr) == (0, warns)


@pytest.mark.parametrize(
    ("settings", "held"), [({}, True), ({"NUMA_NODE": 1}, False), ({"NAME": "NVIDIA GH200 480GB"}, False)]
)
def test_pages_that_the_system_keeps_on_a_gpu_are_nobodys(box, settings, held):
    assert bool(finding(doctor(box, env=gpus(USED_MIB=25000, **settings)), "gpu-memory-held")) == held


@pytest.mark.parametrize("pending", ["REMAP_PENDING", "RETIREMENT_PENDING"])
def test_a_pending_repair_neither_refuses_a_job_nor_explains_its_failure(box, pending):
    box.write("train.py", "raise RuntimeError('CUDA error: an illegal memory access was encountered')")
    run = box.run("--nproc", "gpu", "train.py", env=gpus(1, **{pending: 1}))
    assert run.cause["id"] == "cuda-illegal-access"
    run = box.run("--preflight", "strict", "--no-python", "true", env=gpus(1, **{pending: 1}))
    assert "gpu-hardware-fault" not in run.stderr
    expect(run.report, "gpu-hardware-fault", "note")


def test_a_driver_that_is_slow_to_start_ends_no_job(box):
    """Each takes longer than it would be given for any other call."""
    echo = ("--no-python", "sh", "-c", "echo world=$WORLD_SIZE")
    counting = box.start("--nproc", "auto", "--preflight", "off", *echo, env=gpus(3, nvmlInit_v2="sleep 32"))
    strict = box.start("--preflight", "strict", *echo, env=gpus(nvmlDeviceGetHandleByIndex_v2_1="sleep 12"))
    full = box.start("--preflight", "full", *echo, env=gpus(cuInit="sleep 12"))
    plain = box.start(*echo, env=gpus(nvmlInit_v2="hang"))
    assert (counting.code, counting.stdout) == (0, "world=3\n" * 3) and "for the GPU driver" in counting.stderr
    assert strict.code is not None and not finding(strict.report, "gpu-probe-failed")
    assert full.code == 0
    expect(full.report, "nccl-self-test", "note", "right sums")
    assert plain.code == 0
    expect(plain.report, "gpu-probe-failed", "warning", "nvmlInit_v2")


@pytest.mark.parametrize("libraries", [["nvml_minimal"], ["cuda"]])
def test_gpus_are_counted_with_little_or_no_nvml(box, libraries):
    need_no_real_gpu()
    report = doctor(box, "--nproc", 4, env=gpus(3, libraries))
    expect(report, "gpu-count-mismatch", "warning", "3 GPUs")


def test_torch_is_held_against_driver_and_gpu(box):
    python = fake_torch(box, "13.0", "sm_75 sm_80")
    report = doctor(box, env=gpus(), python=python)
    expect(report, "cuda-driver-mismatch", "warning", "CUDA 13.0", "CUDA 12.8")
    expect(report, "cuda-arch-mismatch", "warning", "sm_90", "sm_75 sm_80")
    report = doctor(box, env=gpus(SM=86, COMPAT_CUDA=13000), python=python)
    assert not finding(report, "cuda-driver-mismatch") and not finding(report, "cuda-arch-mismatch")


@pytest.mark.parametrize("version", ["1.11", "2.1", "2.8.0", "2.14.1"])
def test_the_torch_found_is_the_one_python_would_import(box, version):
    python = torch_python(version)
    ask = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    folder = subprocess.check_output([python, "-c", ask], env=box.environment(), text=True).strip()
    report = doctor(box, env=gpus(), python=python)
    torch = report["facts"]["torch"]
    assert os.path.samefile(torch["folder"], folder) and torch["version"].startswith(version)
    assert bool(finding(report, "backend-unavailable")) == (torch["cuda"] is None)


@pytest.mark.parametrize(("behaviour", "timeout", "words"), [("hang", 5, "still in"), ("crash", 600, "SIGSEGV")])
def test_a_driver_that_hangs_or_crashes_only_warns(box, behaviour, timeout, words):
    box.write("train.py", RANK_MARKER)
    env = gpus(nvmlDeviceGetMemoryInfo_1=behaviour) | {"DDPRUN_DRIVER_TIMEOUT": timeout}
    run = box.run("--nproc", 2, "train.py", env=env)
    assert (run.code, started_ranks(box)) == (0, 2)
    expect(run.report, "gpu-probe-failed", "warning", words, "nvmlDeviceGetMemoryInfo for GPU 1")
    assert "waiting" in run.stderr or behaviour == "crash"
    wait_until(lambda: not box.processes(), "the probe to be gone")


def test_an_nccl_that_is_slow_to_load_is_no_warning(box):
    report = doctor(box, env=gpus(ncclGetVersion="hang") | {"DDPRUN_DRIVER_TIMEOUT": 5})
    expect(report, "gpu-probe-failed", "note", "NCCL")


def test_mixed_models_are_taken_in_cudas_order(box):
    python = fake_torch(box, "12.8", "sm_90")
    box.write("train.py", RANK_MARKER)
    # The display card comes first on the bus, and last for CUDA.
    env = gpus(NAME_0="GT 710", SM_0=35, COMPUTE_MODE_0=2, CUDA_GPUS=1, CUDA_ORDER_0=1) | {"CUDA_VISIBLE_DEVICES": "0"}
    run = box.run("--nproc", "gpu", "train.py", env=env, python=python)
    assert (run.code, started_ranks(box)) == (0, 1)
    assert not finding(run.report, "cuda-arch-mismatch")
    run = box.run("train.py", env=env | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, python=python)
    expect(run.report, "cuda-arch-mismatch", "warning", "GT 710")


def test_mixed_models_whose_order_is_unknown_get_no_finding_of_another_gpu(box):
    env = gpus(libraries=["nvml"], NAME_0="GT 710", COMPUTE_MODE_0=2) | {"CUDA_VISIBLE_DEVICES": "0"}
    run = box.run("--nproc", "gpu", "--no-python", "true", env=env)
    assert run.code == 0 and not finding(run.report, "gpu-compute-mode")


def test_amd_graphics_does_not_hide_a_broken_nvidia_driver(box):
    python = fake_torch(box, "12.8")
    box.write("sys/class/kfd/kfd/topology/nodes/1/properties", "simd_count 4\n")
    options = {"env": gpus(nvmlInit_v2=18, cuInit=803), "python": python, "prefix": with_mounts("mount -B sys /sys")}
    expect(doctor(box, **options), "backend-unavailable", "warning", "AMD GPU")
    box.write("sys/bus/pci/devices/a/vendor", "0x10de\n")
    box.write("sys/bus/pci/devices/a/class", "0x030000\n")
    report = doctor(box, **options)
    expect(report, "cuda-driver-mismatch", "error")
    assert not finding(report, "backend-unavailable")


def test_amd_gpus_under_wsl_are_unknown_rather_than_none(box):
    need_no_real_gpu()
    prefix = with_mounts("mount -t tmpfs tmpfs /dev", "mknod /dev/null c 1 3", "touch /dev/dxg")
    assert doctor(box, python=fake_torch(box, None, hip="6.4"), prefix=prefix)["facts"]["visible_gpus"] is None


def test_too_short_a_list_for_virtual_local_rank_is_told_once(box):
    report = doctor(box, "--nproc", 3, "--virtual-local-rank", env=gpus() | {"CUDA_VISIBLE_DEVICES": "0,1"})
    assert [found["severity"] for found in report["findings"] if found["id"] == "gpu-count-mismatch"] == ["error"]


def test_a_hung_probe_ends_with_a_killed_launcher(box):
    box.write("train.py", RANK_MARKER)
    calls = box.write("calls", "")
    run = box.start("train.py", env=gpus(nvmlInit_v2="hang", CALLS=calls) | {"DDPRUN_DRIVER_TIMEOUT": 600})
    wait_until(calls.read_text, "the probe to call the driver")
    run.process.kill()
    wait_until(lambda: not box.processes(), "the probe to be gone")
    assert started_ranks(box) == 0


@pytest.mark.parametrize(("mode", "code", "ranks"), [(None, 0, 3), ("strict", 1, 0), ("off", 0, 3)])
def test_the_mode_decides_what_a_warning_does(box, mode, code, ranks):
    box.write("train.py", RANK_MARKER)
    run = box.run("--nproc", 3, *(["--preflight", mode] if mode else []), "train.py", env=gpus(CALLS="calls"))
    assert (run.code, started_ranks(box)) == (code, ranks)
    assert ("[gpu-count-mismatch]" in run.stderr) == (box.folder / "calls").exists() == (mode != "off")


@pytest.mark.parametrize(("word", "visible", "ranks"), [("gpu", None, 3), ("auto", "2,0", 2), ("gpu", "GPU-aa01", 1)])
def test_nproc_counts_the_visible_gpus(box, word, visible, ranks):
    box.write("train.py", RANK_MARKER)
    run = box.run("--nproc", word, "train.py", env=gpus(3) | {"CUDA_VISIBLE_DEVICES": visible})
    assert (run.code, started_ranks(box)) == (0, ranks)


def test_counting_gpus_survives_a_call_that_torch_never_makes(box):
    box.write("train.py", RANK_MARKER)
    run = box.run("--nproc", "gpu", "train.py", env=gpus(nvmlDeviceGetComputeRunningProcesses_v3="crash"))
    assert (run.code, started_ranks(box)) == (0, 2)


def test_auto_counts_cpus_for_a_torch_without_cuda(box):
    cpus = len(os.sched_getaffinity(0))
    box.write("world.py", "import os; print(os.environ['WORLD_SIZE'])")
    options = {"env": gpus(cpus + 1), "python": fake_torch(box, None)}
    run = box.run("--nproc", "auto", "world.py", **options)
    assert run.stdout.count(str(cpus)) == cpus and "warning[backend-unavailable]" in run.stderr
    # `gpu` leaves no choice, and a program may bring a torch of its own.
    for words in (["gpu", "world.py"], ["auto", "--no-python", "python", "world.py"]):
        assert box.run("--nproc", *words, **options).stdout.count(str(cpus + 1)) == cpus + 1


def test_auto_counts_no_nvidia_gpu_for_a_rocm_torch(box):
    need_no_real_gpu()
    cpus = len(os.sched_getaffinity(0))
    box.write("train.py", RANK_MARKER)
    run = box.run("--nproc", "auto", "train.py", env=gpus(cpus + 1), python=fake_torch(box, None, hip="6.4"))
    assert (run.code, started_ranks(box)) == (0, cpus)


def test_nproc_gpu_asks_torch_about_devices_that_no_driver_of_ours_shows(box):
    box.write("train.py", RANK_MARKER)
    box.write("vendor/sitecustomize.py", "import torch; torch.cuda.device_count = lambda: 2")
    run = box.run("--nproc", "gpu", "train.py", env={"PYTHONPATH": "vendor"}, python=torch_python())
    assert (run.code, started_ranks(box)) == (0, 2)


@pytest.mark.parametrize(("settings", "word"), [({"GPUS": 0}, "GPU"), ({"nvmlInit_v2": "crash"}, "SIGSEGV")])
def test_nproc_gpu_without_a_count_is_refused(box, settings, word):
    box.write("train.py", RANK_MARKER)
    run = box.run("--nproc", "gpu", "train.py", env=gpus(**settings))
    assert (run.code, started_ranks(box)) == (1, 0)
    assert word in run.stderr


def test_numa_binding_pins_each_rank_near_its_gpu(box):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    for node, cpu in enumerate(cpus):
        box.write(f"nodes/node{node}/cpulist", f"{cpu}\n")
        box.write(f"pci/0000:a{1 - node}:00.0/numa_node", f"{node}\n")
    box.write("train.py", "import os\nopen(f'cpus-{os.environ[\"RANK\"]}', 'w').write(str([*os.sched_getaffinity(0)]))")
    if not (os.path.isdir("/sys/devices/system/node") and os.path.isdir("/sys/bus/pci/devices")):
        pytest.skip("this kernel shows no NUMA nodes or PCI bus to mount over")
    prefix = with_mounts("mount --bind nodes /sys/devices/system/node", "mount --bind pci /sys/bus/pci/devices")
    assert box.run("--nproc", 2, "--numa-binding", "node", "train.py", env=gpus(), prefix=prefix).code == 0
    assert [json.loads((box.folder / f"cpus-{rank}").read_text()) for rank in (1, 0)] == [[cpu] for cpu in cpus]

    run = box.run("--nproc", 3, "--numa-binding", "node", "train.py", env=gpus(), prefix=prefix)
    assert run.code == 1 and "visible GPUs: 2" in run.stderr


@pytest.mark.parametrize("library", ["nvml", "cuda", "nccl"])
def test_our_declarations_match_nvidias_header(library):
    folders = [toolkit_file(f"{library}.h").parent]
    if library == "nccl":
        folders.append(toolkit_file("cuda_runtime.h").parent)
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-DCHECK_{library.upper()}", f"-I{ROOT}"]
    command += [f"-isystem{folder}" for folder in folders]
    compiled = subprocess.run([*command, ROOT / "tests/standins/declarations.cpp"], capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr


def test_the_real_nccl_and_cudas_stub_are_reported(box):
    nccl = toolkit_file("libnccl.so.2")
    (box.folder / "libnccl.so.2").symlink_to(nccl)
    (box.folder / "libcuda.so.1").symlink_to(toolkit_file("stubs/libcuda.so"))
    ask = "import ctypes as c, sys; v = c.c_int(); c.CDLL(sys.argv[1]).ncclGetVersion(c.byref(v)); print(v.value)"
    code = int(subprocess.check_output([sys.executable, "-c", ask, nccl]))

    report = doctor(box, "--nccl", env=gpus() | {"LD_LIBRARY_PATH": f"{box.folder}:{standin('nvml')}"})
    assert report["facts"]["nccl"]["version"] == f"{code // 10000}.{code // 100 % 100}.{code % 100}"
    expect(report, "cuda-stub-library", "warning", f"{box.folder}/libcuda.so.1")
    expect(report, "nccl-self-test", "error", "cuInit gave error 34")


def test_nvmls_real_stub_is_a_missing_driver(box):
    need_no_real_gpu()
    (box.folder / "libnvidia-ml.so.1").symlink_to(toolkit_file("stubs/libnvidia-ml.so"))
    expect(doctor(box, env={"LD_LIBRARY_PATH": box.folder}), "gpu-driver-missing", "warning", "not loaded")
