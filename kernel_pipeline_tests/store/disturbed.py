"""Ingests, trains and validates, and is killed or finds the disk full at the Nth write.

python -m kernel_pipeline_tests.store.disturbed kill|full N. With N = 0 it prints the count of writes.
"""

import errno
import os
import signal
import sys
from itertools import count

from kernel_pipeline.common import files
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.validation.validate import validate
from kernel_pipeline.store.validations import unvalidated
from kernel_pipeline.store.workspace import Workspace
from kernel_pipeline_tests.support import catch_up


def finish(workspace):
    catch_up(workspace)
    for key in unvalidated(workspace):
        validate(workspace, key, Observer())


if __name__ == "__main__":
    writes = count(1)

    def sync(path):
        """It is called just before each rename, and just after."""
        if next(writes) == int(sys.argv[2]):
            if sys.argv[1] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    files._sync = sync
    finish(Workspace.open())
    print(next(writes) - 1)
