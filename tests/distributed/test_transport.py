"""An MPI that reads device memory finds it through the calling thread's current context."""

import contextlib

from fusefft.distributed.boxes import Box, Site
from fusefft.distributed.commands import Message, StartMessages
from fusefft.distributed.group import ProcessGroup
from fusefft.distributed.regions import Region
from fusefft.distributed.transport import DeviceStream, Transport
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.runtime.targets import TARGETS


class Gpu:
    limits = TARGETS["sm_90"][1]

    def __init__(self, number, contexts):
        self.number, self.contexts = number, contexts

    @contextlib.contextmanager
    def current(self):
        self.contexts.append(self.number)
        yield
        self.contexts.pop()

    def synchronize(self, stream):
        pass


class GpuAwareGroup(ProcessGroup):
    """Notes the contexts that are current at each call."""

    def __init__(self):
        self.contexts, self.calls = [], []

    def can_send_from(self, device):
        return True

    def send(self, address, nbytes, rank):
        self.calls.append(("send", *self.contexts))
        return ["sending"]

    def receive(self, address, nbytes, rank):
        self.calls.append(("receive", *self.contexts))
        return ["receiving"]

    def wait(self, requests):
        assert requests == ["receiving", "sending"]
        self.calls.append(("wait", *self.contexts))


def test_gpu_aware_mpi_is_called_with_the_devices_context_current():
    group, layout = GpuAwareGroup(), Layout.contiguous((4,), Scalar.FLOAT32, False)
    streams = {number: DeviceStream(Gpu(number, group.contexts), None) for number in (1, 2)}
    source, target = (Region.of(Box.whole((4,)), layout, number, "array") for number in (1, 2))
    messages = [
        Message(Site(0, 1), Site(1, 1), 16, source, None),
        Message(Site(1, 1), Site(0, 2), 16, None, target),
    ]
    transport = Transport(group, streams, lambda region: 4096, None)
    start = StartMessages(None, messages)
    transport.start(start)
    transport.finish(start)
    assert group.calls == [("receive", 2), ("send", 1), ("wait", 2)]
    assert not group.contexts
