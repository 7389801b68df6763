#!/usr/bin/env python3
"""Checks who may include whom, and that no folders include each other in a circle. Usage: layers.py [ROOT]"""

import graphlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may include itself, what its row names, and whatever those may include.
LAYERS: dict[str, list[str]] = {
    "supervisor/base": [],
    "supervisor/os": ["supervisor/base"],
    "supervisor/capture": [],
    "supervisor/reader": ["supervisor/capture/reader_link.h"],
    "supervisor/diagnosis/model": ["supervisor/base"],
    "supervisor/diagnosis/catalogue": ["supervisor/diagnosis/model"],
    "supervisor/diagnosis/scan": ["supervisor/diagnosis/catalogue"],
    "supervisor/diagnosis/collectives": ["supervisor/diagnosis/scan"],
    "supervisor/diagnosis/blame": ["supervisor/diagnosis/collectives"],
    "supervisor/diagnosis/report": ["supervisor/diagnosis/blame"],
    "supervisor/diagnosis/saved_log": ["supervisor/diagnosis/report"],
    "supervisor/output": ["supervisor/os"],
    "supervisor/evidence": [
        "supervisor/os",
        "supervisor/diagnosis/model",
        "supervisor/diagnosis/collectives",
        "supervisor/capture/reader_link.h",
        "supervisor/capture/record.h",
        "supervisor/capture/programs.h",
    ],
    "supervisor": ["supervisor/output", "supervisor/evidence", "supervisor/diagnosis/saved_log"],
    "rendezvous/protocol": [],
    "rendezvous/coordinator": ["rendezvous/protocol"],
    "rendezvous/member": ["rendezvous/protocol"],
    "rendezvous/store": ["rendezvous/protocol"],
    # One layer in two folders: either may include the other, but not both ways.
    "rendezvous/net": ["rendezvous/coordinator", "rendezvous/member", "rendezvous/store", "rendezvous/net/etcd"],
    "rendezvous/net/etcd": ["rendezvous/net"],
    "launcher/preflight/facts": ["supervisor/os", "supervisor/diagnosis/model"],
    "launcher/preflight/probes": ["launcher/preflight/facts"],
    "launcher/preflight/checks": ["launcher/preflight/probes"],
    "launcher/preflight/self_test": ["launcher/preflight/checks"],
    "launcher/preflight/network": ["launcher/preflight/self_test"],
    "launcher/preflight": ["launcher/preflight/network"],
    "launcher/spec": ["rendezvous/protocol", "launcher/preflight/probes"],
    "launcher/ranks": ["launcher/spec", "supervisor"],
    "launcher/record": ["launcher/spec", "supervisor"],
    "launcher/watch": ["launcher/record"],
    "launcher/job": ["launcher/ranks", "launcher/watch", "launcher/preflight", "rendezvous/net"],
    "launcher/hosts": ["launcher/job"],
    "launcher/commands": ["launcher/hosts"],
    "launcher": ["launcher/commands"],
}
TOP_FOLDERS = ("launcher", "rendezvous", "supervisor")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def allowed_in(folder: str) -> set[str]:
    allowed: set[str] = set()
    added = {folder}
    while added:
        allowed |= added
        added = {below for name in added for below in LAYERS.get(name, [])} - allowed
    return allowed


def own_includes(source: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(source.read_text().splitlines(), start=1):
        match = INCLUDE.match(line)
        if match and (match[1] == '"' or match[2].split("/")[0] in TOP_FOLDERS):
            yield number, os.path.normpath(match[2])


def problems(root: Path) -> Iterator[str]:
    uses: dict[str, set[str]] = {}
    for source in sorted(path for top in TOP_FOLDERS for path in (root / top).rglob("*.*")):
        if source.suffix not in (".cpp", ".h"):
            continue
        name = source.relative_to(root)
        folder = str(name.parent)
        if folder not in LAYERS:
            yield f"{name}: {folder} has no row in .ci/layers.py"
            continue
        for number, header in own_includes(source):
            target = os.path.dirname(header)
            if header.split("/")[0] not in TOP_FOLDERS:
                yield f"{name}:{number}: {header} is not the path of a header from the project's root"
            elif not {header, target} & allowed_in(folder):
                yield f"{name}:{number}: {folder} may not include {header}"
            if target != folder:
                uses.setdefault(folder, set()).add(target)
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield f"folders include each other: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
    sys.exit("\n".join(found) or None)
