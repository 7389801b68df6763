"""Crash capture sees fatal signals, and does no harm to programs that it is loaded into."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import PROGRAMS, need, need_namespaces, torch_python

SHOW_LIBRARY = ("--no-python", "sh", "-c", "echo $(grep -o '/.*libddprun-capture.*' /proc/self/maps | uniq)")


def in_private_mounts(script):
    need_namespaces()
    return ["unshare", "--mount", "sh", "-ec", script + '\nexec "$@"', "-"]


@pytest.mark.parametrize("mode", ["plain", "handler", "no-descriptors", "threads", "small-stack"])
def test_fault_is_recorded_and_the_status_is_unchanged(box, crashing_program, mode):
    run = box.run("--no-python", crashing_program, mode)
    assert (run.code, run.cause["id"], run.cause["confidence"]) == (139, "segfault", "confirmed")
    assert "write_null" in run.said


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("small-stack", "native stack: write_null (crash) < main (crash)"),
        ("trap", "native stack: trap (crash) < main (crash)"),
        ("abort", "in main (crash)"),
        ("recursion", "stack overflow"),
    ],
)
def test_the_native_stack_leads_through_the_handler_to_the_program(box, crashing_program, mode, words):
    run = box.run("--no-python", crashing_program, mode)
    assert run.code == 128 - box.run(mode, program=crashing_program).code and words in run.said


def test_a_thread_left_running_gets_its_own_advice_and_the_stack_starts_past_abort(box):
    box.write("job.py", "import ctypes\nctypes.CDLL('libstdc++.so.6')._ZSt9terminatev()")
    run = box.run("job.py")
    assert (run.code, run.cause["id"], run.cause["detail"]) == (134, "abort", "thread-left-running")
    assert ["destroy_process_group" in fix for fix in run.cause["fixes"]] == [True]
    assert "native stack: libffi" in run.said or "native stack: ffi_" in run.said


def test_signal_from_outside_names_its_sender(box):
    run = box.start("--no-python", "sh", "-c", "echo $$$$ ready; while :; do sleep 0.05; done")
    run.wait_for("ready")
    os.kill(int(run.stdout.split()[0]), signal.SIGSEGV)
    assert (run.code, run.cause["id"]) == (139, "killed-externally")
    assert str(os.getpid()) in run.said


def test_python_line_is_shown(box):
    box.write("job.py", "import ctypes\ndef load():\n    ctypes.string_at(0)\nload()")
    assert "job.py:3" in box.run("job.py").said


def test_no_crash_capture_leaves_the_environment_alone(box):
    names = box.run("--no-crash-capture", "--no-python", "env").stdout
    assert not any(name in names for name in ("LD_PRELOAD", "PYTHONFAULTHANDLER", "ASAN_OPTIONS"))


def test_script_keeps_its_handlers_also_after_subprocess_run(box):
    box.write(
        "job.py",
        """
        import os, signal, subprocess
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        for number in (signal.SIGTERM, signal.SIGABRT, signal.SIGBUS):
            signal.signal(number, lambda number, _: print(number))
        subprocess.run(["true"], check=True)
        for number in (signal.SIGTERM, signal.SIGABRT, signal.SIGBUS):
            signal.raise_signal(number)
        """,
    )
    run = box.run("job.py")
    assert (run.code, run.stdout.split()) == (0, ["15", "6", "7"])


@pytest.mark.parametrize("version", ["2.14.1", "1.11"])
def test_script_can_put_back_the_handler_that_it_found(box, version):
    box.write("job.py", "import signal as s\nfor n in (s.SIGABRT, s.SIGSEGV): print(s.signal(n, s.signal(n, print)))")
    assert box.run("job.py", python=torch_python(version)).code == 0


def test_users_preload_stays_first_even_one_that_wraps_dlsym(box, crashing_program):
    env = {"LD_PRELOAD": box.compile("libwrap.so", "wrap_dlsym.c", "-shared", "-fPIC")}
    loaded = box.run("--no-python", "env", "LD_TRACE_LOADED_OBJECTS=1", "true", env=env).stdout
    assert loaded.index("libwrap.so") < loaded.index("libddprun-capture")
    box.write(
        "job.py", "import ctypes, threading\nthreading.Thread(target=lambda: print(ctypes.CDLL(None).abs(-3))).start()"
    )
    assert box.run("job.py", env=env).stdout == "3\n"
    assert "write_null" in box.run("--no-python", crashing_program, env=env).said


@pytest.mark.parametrize(
    ("compiler", "flags"), [("cc", []), ("cc", ["-static"]), ("musl-gcc", [])], ids=["glibc", "static", "musl"]
)
def test_program_that_handles_its_faults_carries_on(box, compiler, flags):
    run = box.run("--no-python", box.compile("recover", "recover.c", *flags, compiler=compiler))
    assert (run.code, run.stdout, run.stderr) == (0, "recovered\n", "")


def test_static_program_that_crashes_is_still_reported(box):
    run = box.run("--no-python", box.compile("crash", "crash.c", "-static"))
    assert (run.code, run.cause["id"]) == (139, "segfault")


def test_asan_program_starts_and_reports_as_usual(box):
    run = box.run(
        "--no-python", box.compile("crash", "crash.c", "-fsanitize=address"), env={"ASAN_OPTIONS": "exitcode=42"}
    )
    assert run.code == 42 and "AddressSanitizer: SEGV" in run.stderr


def test_jvm_carries_on(box):
    need("javac")
    run = box.run("--no-python", "java", PROGRAMS / "Recover.java")
    assert (run.code, run.stdout, run.stderr) == (0, "recovered\n", "")


@pytest.fixture
def jvm_library(box):
    need("javac")
    home = Path(shutil.which("javac")).resolve().parents[1]
    subprocess.run(["javac", "-d", box.folder, PROGRAMS / "Busy.java"], check=True)
    flags = [f"-I{home}/include", f"-I{home}/include/linux", f"-L{home}/lib/server", f"-Wl,-rpath,{home}/lib/server"]
    return box.compile("jvm.so", "start_jvm.c", "-shared", "-fPIC", *flags, "-ljvm")


def test_jvm_inside_python_outlives_the_interpreter(box, jvm_library):
    """After Python has ended, libc's exit waits for a second, in which the JVM takes faults."""
    box.write(
        "job.py",
        f"""
        import ctypes, time
        ctypes.CDLL("{jvm_library}").start_jvm()
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.sleep, ctypes.c_void_p(1), None)
        time.sleep(1)
        """,
    )
    run = box.run("job.py")
    assert (run.code, run.stderr) == (0, "")


def test_python_inside_a_process_with_a_jvm_leaves_it_its_faults(box, jvm_library):
    library = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    if ".so" not in library.name or not library.exists():
        pytest.skip(f"needs the shared library of {sys.executable}")
    for flags in ([], ["-Wl,--no-as-needed", library]):
        run = box.run("--no-python", box.compile("host", "host_python.c", jvm_library, *flags), library)
        assert (run.code, run.stdout, run.stderr) == (0, "slept\n", "")


def test_without_the_library_faulthandler_stays_off(box):
    box.write("job.py", "import faulthandler; print(faulthandler.is_enabled())")
    assert box.run("--no-crash-capture", "--hang-timeout=600", "job.py").stdout == "False\n"


def test_script_may_turn_faulthandler_off_and_on(box):
    box.write(
        "job.py", "import ctypes, faulthandler as f, sys\nf.disable()\nsys.argv[1:] and f.enable()\nctypes.string_at(0)"
    )
    off, on = box.run("job.py"), box.run("job.py", "on")
    assert off.cause["confidence"] == on.cause["confidence"] == "confirmed"
    assert (off.stderr.count("Fatal Python error: Seg"), "job.py:4" in on.said) == (0, True)


def test_go_carries_on(box):
    need("go")
    subprocess.run(["go", "build", "-o", box.folder / "recover", PROGRAMS / "recover.go"], check=True)
    run = box.run("--no-python", "./recover")
    assert (run.code, run.stderr) == (0, "recovered\n")


def test_gdb_can_attach(box):
    need("gdb")
    if os.geteuid() != 0:
        pytest.skip("attaching to another's child needs root where Yama is on")
    box.write("job.sh", "echo $$ ready; until [ -e go ]; do sleep 0.01; done")
    run = box.start("--no-python", "sh", "job.sh")
    run.wait_for("ready")
    command = ["gdb", "-nx", "-batch", "-p", run.stdout.split()[0], "-ex", "info sharedlibrary"]
    assert "libddprun-capture" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    box.write("go", "")
    assert run.code == 0


def test_core_dump_shows_the_faulting_instruction(box, crashing_program):
    need("gdb")
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if not pattern.startswith("core") or resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        pytest.skip("this machine does not write cores to the working folder")
    box.run("--no-python", crashing_program, prefix=["sh", "-c", 'ulimit -c unlimited; exec "$@"', "-"])
    [core] = box.folder.glob("core*")
    command = ["gdb", "-nx", "-batch", crashing_program, core, "-ex", "frame 0", "-ex", "p $_siginfo.si_code"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "write_null" in shown.splitlines()[-2] and shown.endswith("= 1\n")


def test_job_runs_where_every_temporary_folder_is_noexec(box, crashing_program):
    remount = "for d in /tmp /var/tmp /dev/shm; do mount --rbind $d $d; mount -o remount,bind,noexec $d; done"
    # Through descriptors, as the two programs may themselves lie under /tmp.
    prefix = in_private_mounts(f'exec 8<"$1"; shift; set -- /proc/self/fd/8 "$@"; {remount}')
    run = box.run(*SHOW_LIBRARY, prefix=prefix)
    assert (run.code, run.stdout, run.stderr) == (0, "\n", "")
    box.write("job.py", "import os; os.kill(os.getpid(), 7)")
    assert box.run("job.py", prefix=prefix).cause["confidence"] != "confirmed"


@pytest.mark.parametrize("trap", ["chown 54321 ddprun-0", "chmod 777 ddprun-0", "rmdir ddprun-0; ln -s . ddprun-0"])
def test_library_is_not_put_where_another_user_could_replace_it(box, trap):
    setup = f"""exec 8<"$1"; shift; set -- /proc/self/fd/8 "$@"
        mount -t tmpfs tmp /tmp; mount -t tmpfs tmp /var/tmp; cd /tmp; mkdir ddprun-0; {trap}"""
    run = box.run(*SHOW_LIBRARY, prefix=in_private_mounts(setup), env={"TMPDIR": None, "DDPRUN_REPORT": None})
    assert run.stdout.startswith("/var/tmp/ddprun-0/")
