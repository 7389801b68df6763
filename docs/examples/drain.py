"""For --on-event: drains the Slurm node whose hardware has failed. It needs an operator's rights."""

import json
import subprocess
import sys

event = json.load(sys.stdin)
cause = event.get("attempt", event.get("report", {})).get("root_cause")
if cause and cause["fault"] == "hardware":
    settings = [f"NodeName={cause['host']}", "State=DRAIN", f"Reason=ddprun: {cause['id']}"]
    subprocess.run(["scontrol", "update", *settings], check=True)
