"""Which Python runs the ranks, by where ddprun is installed and how it is called."""

import shutil
import sys
import venv
from pathlib import Path

import pytest
from support import DDPRUN, free_port, torch_python

ON_PATH = Path(sys.executable).parent


def install(box, folder):
    (box.folder / folder).mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(DDPRUN, box.folder / folder))


def link(box, name, target):
    (box.folder / name).parent.mkdir(exist_ok=True)
    (box.folder / name).symlink_to(target)
    return box.folder / name


def folder_of_python(box, program, **options):
    box.write("job.py", "import sys; print(sys.executable)")
    return Path(box.run("job.py", program=program, **options).stdout.strip()).parent.resolve()


def test_an_environment_need_not_be_activated(box):
    venv.create(box.folder / "my env")
    installed = install(box, "my env/bin")
    assert folder_of_python(box, installed) == installed.parent
    assert folder_of_python(box, link(box, "links/torchrun", installed)) == installed.parent
    assert folder_of_python(box, installed, env={"PYTHON_EXEC": sys.executable}) == ON_PATH.resolve()


def test_a_link_in_an_environment_belongs_to_it_also_in_a_chain_of_links(box):
    venv.create(box.folder / "env")
    inside = link(box, "env/bin/ddprun", DDPRUN)
    assert folder_of_python(box, inside) == inside.parent
    assert folder_of_python(box, link(box, "links/torchrun", "../env/bin/ddprun")) == inside.parent


@pytest.mark.parametrize("receipt", ["pipx_metadata.json", "uv-receipt.toml"])
def test_an_environment_made_for_the_tool_alone_is_passed_over(box, receipt):
    venv.create(box.folder / "tool")
    box.write(f"tool/{receipt}", "")
    assert folder_of_python(box, install(box, "tool/bin")) == ON_PATH.resolve()


def test_a_plain_python_counts_if_pip_put_ddprun_there_and_path_does_not_decide(box):
    installed = install(box, "plain/bin")
    link(box, "plain/bin/python3", Path(sys.executable).resolve())
    assert folder_of_python(box, installed) == ON_PATH.resolve()
    version = box.run("--version").stdout.split()[1]
    box.write(f"plain/lib/python3.12/site-packages/ddprun-{version}.dist-info/RECORD", "")
    assert folder_of_python(box, installed) == installed.parent
    assert folder_of_python(box, installed, env={"PATH": f"{ON_PATH}:{installed.parent}"}) == ON_PATH.resolve()


def test_a_link_named_torchrun_takes_the_place_of_torchs_own_as_sagemaker_calls_it(box):
    link(box, "links/torchrun", DDPRUN)
    box.write("job.py", "import os, sys, torch; print(os.environ['WORLD_SIZE'], *sys.argv[1:]); sys.exit(3)")
    flags = f"--nnodes 1 --nproc_per_node 1 --master_addr localhost --master_port {free_port()} --node_rank 0"
    env = {"PATH": f"{box.folder}/links:{box.environment(torch_python())['PATH']}", "SM_OUTPUT_DIR": box.folder}
    run = box.run("-c", f"torchrun {flags} job.py --epochs 2", program="sh", env=env)
    assert (run.code, run.stdout) == (3, "1 --epochs 2\n")
    assert (box.folder / "failure").read_text().startswith("error[nonzero-exit]")
