"""The exceptions of a job that did not succeed.

Each is the one that torch raises, so the caller's handlers work. Each is also a SystemExit: if nothing catches it,
Python exits with ddprun's status, and no traceback of the launcher buries the verdict.
"""

from __future__ import annotations

import signal
from typing import Any

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure


class RankFailed(ChildFailedError, SystemExit):  # type: ignore[misc]
    def format_msg(self, *_: str, **__: str) -> str:
        return str(self.get_first_failure()[1].message)


class Interrupted(SignalException, SystemExit):  # type: ignore[misc]
    pass


class JobFailed(RuntimeError, SystemExit):
    """No rank is to blame, as when a check refuses the job or a node is lost."""


def exception_for(status: int, report: dict[str, Any], name: str) -> SystemExit:
    cause = report.get("root_cause") or {}
    message = f"{cause['id']}: {cause['summary']}" if cause else f"ddprun exited with status {status}"
    blamed = [
        rank for rank in report.get("ranks", ()) if rank["rank"] is not None and rank["rank"] == cause.get("rank")
    ]
    error: SystemExit
    if report.get("outcome") == "interrupted" and status - 128 in set(signal.Signals):
        error = Interrupted(message, signal.Signals(status - 128))
    elif blamed:
        rank = blamed[0]
        code = -rank["signal"] if rank["signal"] else rank["exit_code"] or status
        failure = ProcessFailure(local_rank=rank["local_rank"], pid=rank["pid"], exitcode=code, error_file="")
        failure.message = message
        error = RankFailed(name, {rank["rank"]: failure})
    else:
        error = JobFailed(message)
    error.code = status
    return error
