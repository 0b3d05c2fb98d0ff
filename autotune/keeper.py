"""Ends the workers and deletes their files when their parent says so or dies.

It runs as a script, and leads their process group. A worker that is stuck inside a driver couldn't end itself.
"""

import os
import select
import shutil
import signal
import sys

_POLL_SECONDS = 0.2

if __name__ == "__main__":
    parent, folder = int(sys.argv[1]), sys.argv[2]
    # A fork of the parent may hold the pipe open, so its end is not the only sign.
    while os.getppid() == parent and not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        pass
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(os.getpid(), signal.SIGTERM)  # so that they write no more
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)
