#!/usr/bin/env python3
"""The GPU tier: ddprun on a real NVIDIA GPU.

    PYTHON tests/gpu/run.py PATH/TO/ddprun [-k WORD]

It needs this folder, the binary, and a PYTHON whose torch is built for CUDA. It uses the first two visible GPUs, and
ends within eight minutes. The exit status is 0 if all passed, 1 if a case failed, and 2 if it cannot run here.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

JOBS = str(Path(__file__).resolve().with_name("jobs.py"))
DEADLINE = time.monotonic() + 450
CASE_SECONDS = 120
# In a process of its own, so that this one holds no memory on the GPU.
ASK_TORCH = """
import json, torch
gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count() * torch.cuda.is_available())]
print(json.dumps({
    "version": torch.__version__,
    "gpus": [{"name": gpu.name, "capability": 10 * gpu.major + gpu.minor} for gpu in gpus],
    "architectures": gpus and torch.cuda.get_arch_list(),
}))
"""

ddprun = ""
torch = {}


def seconds_left():
    left = min(CASE_SECONDS, DEADLINE - time.monotonic())
    assert left > 0, "the tier's time is used up"
    return left


class Case(unittest.TestCase):
    gpus = 1

    def setUp(self):
        if len(torch["gpus"]) < self.gpus:
            self.skipTest(f"needs {self.gpus} GPUs")
        self.folder = Path(tempfile.mkdtemp(prefix="ddprun-gpu-"))
        self.addCleanup(shutil.rmtree, self.folder)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[: self.gpus]
        # The tier may itself be a Slurm task or a pod, whose variables would shape its jobs.
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "PET_"))}
        self.env.update(
            PYTHON_EXEC=sys.executable,
            CUDA_VISIBLE_DEVICES=",".join(visible),
            TMPDIR=str(self.folder),
            NCCL_SOCKET_IFNAME="lo",
            TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="1000",  # or torch lingers for a minute after a timeout
        )

    def ddprun(self, *arguments):
        with open(self.folder / "out", "w") as out, open(self.folder / "err", "w") as err:
            command = [ddprun, *map(str, arguments)]
            try:
                self.code = subprocess.run(
                    command, env=self.env, cwd=self.folder, stdout=out, stderr=err, timeout=seconds_left()
                ).returncode
            except subprocess.TimeoutExpired:
                self.code = None
        self.stdout = (self.folder / "out").read_text(errors="replace")
        self.output = f"\n{self.stdout[-3000:]}{(self.folder / 'err').read_text(errors='replace')[-6000:]}"
        self.assertIsNotNone(self.code, "it did not end in time" + self.output)

    def doctor(self, *flags):
        self.ddprun("doctor", "--json", *flags)
        self.report = json.loads(self.stdout)
        return self.report["facts"]

    def job(self, name, *flags):
        report = self.folder / "report.json"
        self.ddprun("--report", report, "--shutdown-timeout", 5, *flags, JOBS, name)
        self.report = json.loads(report.read_text())

    def finding(self, identifier):
        """Its severity and summary."""
        for finding in self.report["findings"]:
            if finding["id"] == identifier:
                return f"{finding['severity']}: {finding['summary']}"
        return f"there is no {identifier}"

    def assert_trained(self):
        self.assertEqual((self.code, self.stdout.count(f"trained among {self.gpus}\n")), (0, self.gpus), self.output)

    def assert_cause(self, identifier, rank=None):
        self.assertNotEqual(self.code, 0, self.output)
        cause = self.report["root_cause"]
        self.assertEqual(cause["id"], identifier, self.output)
        if rank is not None:
            self.assertEqual(cause["rank"], rank, self.output)

    def test_the_self_test_passes(self):
        self.doctor("--nccl")
        self.assertRegex(self.finding("nccl-self-test"), f"^note: .* over {self.gpus} GPU.* right sums", self.output)

    def test_training_on_nccl(self):
        self.job("train", "--nproc", "gpu", "--preflight", "full")
        self.assert_trained()


class OneGpu(Case):
    def test_doctor_sees_what_torch_sees(self):
        facts = self.doctor()
        self.assertEqual((self.code, facts["visible_gpus"]), (0, 1), self.output)
        self.assertEqual(self.finding("gpu-probe-failed"), "there is no gpu-probe-failed")
        self.assertEqual(facts["torch"]["version"], torch["version"])
        self.assertEqual(facts["torch"]["architectures"], torch["architectures"])
        self.assertIsNotNone(facts["nccl"], self.output)
        ours = torch["gpus"][0]
        # torch adds a MIG instance's profile to the name.
        alike = [gpu for gpu in facts["gpus"] if ours["name"].startswith(gpu["name"])]
        self.assertEqual({gpu["capability"] for gpu in alike}, {ours["capability"]}, self.output)

    def test_doctor_sees_memory_that_another_process_holds(self):
        if any(gpu["mig_instances"] for gpu in self.doctor()["gpus"]):
            self.skipTest("the memory of MIG instances is not checked")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            ["timeout", "-s", "KILL", str(seconds_left()), sys.executable, JOBS, "hold_memory"], env=self.env, **pipes
        ) as holder:
            self.assertIn(b"holding", holder.stdout.readline())
            self.doctor()
        self.assertIn("in use already", self.finding("gpu-memory-held"), self.output)

    def test_preloaded_ranks_train_after_a_restart(self):
        self.job("train_after_a_failure", "--preload", "torch", "--max-restarts", 1)
        self.assert_trained()
        self.assertIn("[cuda-device-assert]", self.output)

    def test_out_of_memory(self):
        self.job("out_of_memory")
        self.assert_cause("cuda-oom", rank=0)

    def test_a_device_side_assert(self):
        self.job("device_assert")
        self.assert_cause("cuda-device-assert", rank=0)

    def test_an_illegal_access(self):
        self.job("illegal_access")
        self.assert_cause("cuda-illegal-access", rank=0)

    def test_two_ranks_on_one_gpu(self):
        self.job("all_on_gpu_0", "--nproc", 2, "--preflight", "off")
        self.assert_cause("duplicate-gpu")

    def test_a_bad_ordinal(self):
        self.job("select_own_gpu", "--nproc", 2)
        self.assert_cause("gpu-count-mismatch", rank=1)
        self.assertIn("2 ranks on this node, but 1 GPU visible", self.finding("gpu-count-mismatch"))

    def test_an_nccl_timeout(self):
        self.job("timeout_behind_a_kernel")
        self.assert_cause("collective-timeout")

    def test_the_reader_leaves_graph_captures_alone(self):
        self.job("graphs_beside_the_reader", "--watch", 1)
        self.assert_trained()
        self.assertEqual(self.finding("stall"), "there is no stall")

    def test_the_reader_sees_a_collective_that_waits_behind_a_kernel(self):
        self.job("stall_behind_a_kernel", "--watch", 2)
        self.assertEqual(self.code, 0, self.output)
        self.assertIn("has issued all_reduce #2", self.finding("stall"), self.output)


class TwoGpus(Case):
    gpus = 2

    def test_two_ranks_on_one_of_two_gpus(self):
        self.job("all_on_gpu_0", "--nproc", 2)
        self.assert_cause("duplicate-gpu")

    def test_an_nccl_timeout_while_a_peer_is_away(self):
        self.job("timeout_for_a_peer", "--nproc", 2, "--watch", 3)
        self.assert_cause("collective-timeout", rank=1)
        self.assertRegex(self.finding("stall"), "all_reduce #2 .*which rank 1 .*has not issued", self.output)

    def test_the_reader_sees_a_deadlock_of_sends(self):
        self.job("both_send", "--nproc", 2, "--hang-timeout", 30)
        self.assert_cause("collective-mismatch")
        self.assertIn("deadlock", self.report["root_cause"]["summary"])


del Case  # or unittest would run its cases once more


def cannot_run(reason):
    print(f"the GPU tier cannot run: {reason}", file=sys.stderr)
    sys.exit(2)


def main():
    global ddprun
    found = shutil.which(sys.argv[1]) if len(sys.argv) > 1 else None
    if not found:
        cannot_run("give the path of the ddprun binary")
    ddprun = os.path.abspath(found)
    try:
        asked = subprocess.run([sys.executable, "-c", ASK_TORCH], capture_output=True, text=True, timeout=CASE_SECONDS)
    except subprocess.TimeoutExpired:
        cannot_run(f"torch did not list the GPUs within {CASE_SECONDS} s")
    if asked.returncode:
        cannot_run(f"{sys.executable} has no working torch:\n{asked.stderr[-1000:]}")
    torch.update(json.loads(asked.stdout.splitlines()[-1]))
    if not torch["gpus"]:
        cannot_run(f"torch {torch['version']} of {sys.executable} sees no CUDA GPU")
    print(f"torch {torch['version']} on {', '.join(gpu['name'] for gpu in torch['gpus'])}", flush=True)
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]], verbosity=2)


if __name__ == "__main__":
    main()
