"""The check of who may include whom. .ci/lint runs it on the sources."""

import pytest
from support import ROOT


def check(box, files):
    for name, header in files.items():
        box.write(name, f"#include <vector>\n#include {header}\n")
    run = box.run(box.folder, program=ROOT / ".ci/layers.py")
    assert run.code == bool(run.stderr)
    return run.stderr


def test_layer_may_include_itself_and_all_that_lies_below(box):
    files = {
        "supervisor/os/a.cpp": '"supervisor/os/a.h"',
        "supervisor/evidence/a.h": '"supervisor/capture/record.h"',
        "launcher/job/a.cpp": '"supervisor/base/a.h"',
    }
    assert check(box, files) == ""


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("supervisor/base/a.h", '"supervisor/os/a.h"'),
        ("supervisor/base/a.h", "<supervisor/os/a.h>"),
        ("supervisor/base/a.h", '"../os/a.h"'),
        ("supervisor/base/a.h", '"supervisor/base/../os/a.h"'),
        ("supervisor/evidence/a.cpp", '"supervisor/capture/recorder.h"'),
        ("rendezvous/net/a.cpp", '"supervisor/base/a.h"'),
        ("launcher/ranks/a.cpp", '"launcher/record/a.h"'),
        ("launcher/main.cpp", '"tests/unit/a.h"'),
    ],
)
def test_include_from_above_or_beside_is_named_with_its_line(box, source, header):
    assert check(box, {source: header}).startswith(f"{source}:2: ")


def test_new_folder_needs_a_row(box):
    assert "launcher/extra has no row" in check(box, {"launcher/extra/a.h": "<string>"})


def test_cycle_is_found_even_where_each_include_is_allowed(box):
    assert check(box, {"rendezvous/net/a.h": '"rendezvous/net/etcd/a.h"'}) == ""
    assert "include each other" in check(box, {"rendezvous/net/etcd/b.h": '"rendezvous/net/b.h"'})
