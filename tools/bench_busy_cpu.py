"""`fusefft bench` for one thread on a machine that has other work to do.

It counts the thread's processor time, not the wall's, so waiting for a core is charged to nobody.
The arguments are those of `fusefft bench`.
"""

import sys
import time

from fusefft.cli.main import main
from fusefft.runtime.cpu import CpuDevice


def processor_seconds(device, work, stream=None):
    start = time.thread_time()
    work()
    return time.thread_time() - start


if __name__ == "__main__":
    CpuDevice.time = processor_seconds
    sys.exit(main(["bench", *sys.argv[1:], "--device", "cpu", "--threads", "1", "--jobs", "0"]))
