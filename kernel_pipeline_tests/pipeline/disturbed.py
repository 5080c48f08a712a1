"""Ingests, trains and validates, and is killed or finds the disk full at the Nth write.

python -m kernel_pipeline_tests.pipeline.disturbed kill|full N. With N = 0 it prints the count of writes.
"""

import errno
import os
import signal
import sys
from itertools import count

from kernel_pipeline.pipeline.stages import VALIDATE, run_until
from kernel_pipeline.runtime import files
from kernel_pipeline.workspace import drops
from kernel_pipeline.workspace.workspace import Workspace

if __name__ == "__main__":
    writes = count(1)

    def sync(path):
        """It is called just before each rename, and just after."""
        if next(writes) == int(sys.argv[2]):
            if sys.argv[1] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    files._sync = sync
    drops._CHECKPOINT_SECONDS = 0  # or the count of writes would depend on the machine's speed
    run_until(Workspace.open(), VALIDATE)
    print(next(writes) - 1)
