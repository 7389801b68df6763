"""The manual keeps up with the program."""

import re
import subprocess

from support import DDPRUN, ROOT, need

PAGES = sorted((ROOT / "man").iterdir())
MANUAL = "\n".join(page.read_text() for page in PAGES).replace("\\-", "-")
SOURCES = [
    path
    for folder in ("launcher", "rendezvous", "supervisor")
    for path in (ROOT / folder).rglob("*.[ch]*")
    if path.suffix in (".cpp", ".h")
]
CODE = "\n".join(path.read_text() for path in SOURCES)


def output_of(*command, **options):
    need(command[0])
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def missing_from_manual(words):
    assert words
    return sorted(
        word
        for word in set(words)
        if not re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", re.sub(r"\\f[BIRP]", "", MANUAL))
    )


def test_man_pages_pass_mandoc():
    assert output_of("mandoc", "-Tlint", *PAGES) == ""


def test_every_flag_is_in_the_manual():
    assert missing_from_manual(re.findall(r"--[a-z][a-z-]+", output_of(DDPRUN, "--help"))) == []


def test_every_variable_that_is_read_or_set_is_in_the_manual():
    names = re.findall(r'"((?:DDPRUN|TORCH|TORCHELASTIC|SM)_[A-Z_]+[A-Z])"', CODE)
    names += re.findall(
        r'(?:lookup\([\w.]*environment_?, |environment(?:\[|\.emplace\(|\.contains\())"([A-Z_]+[A-Z])"', CODE
    )
    names += re.findall(r'\{"([A-Z_]+)",', (ROOT / "launcher/ranks/rank_plan.cpp").read_text())
    assert missing_from_manual(names) == []


def test_every_finding_id_is_in_the_manual_and_can_be_explained():
    constants = dict(re.findall(r'(k\w+) = "([a-z-]+)"', (ROOT / "supervisor/diagnosis/model/cause_ids.h").read_text()))
    ids = {constants[name] for name in re.findall(r"cause_id::(k\w+)", CODE)}
    assert "shm-small" in ids
    assert missing_from_manual(ids) == []
    assert [id for id in ids if subprocess.run([DDPRUN, "explain", id], capture_output=True).returncode] == []


def test_every_exit_status_is_in_the_manual(box):
    section = (ROOT / "man/ddprun.1").read_text().split(".SH EXIT STATUS")[1].split(".SH")[0]
    documented = re.findall(r"\.TP\n\.B (\S+)", section)
    commands = {"0": "true", "N": "exit 9", "128+N": "kill -9 $$$$"}
    seen = {name: box.run("--no-python", "sh", "-c", script).code for name, script in commands.items()}
    seen |= {"1": box.run("absent.py").code, "2": box.run("--absent").code}
    assert seen == {"0": 0, "1": 1, "2": 2, "N": 9, "128+N": 137}
    assert sorted(documented) == sorted(seen)


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
