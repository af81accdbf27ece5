"""Carries the traffic between nodes, and holds back or delays any direction of any link."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from functools import partial


class Network:
    def __init__(self):
        self.cut, self.delay = set(), 0

    async def carry(self, link, reader, writer):
        with suppress(OSError):
            while True:
                data = await reader.read(1 << 16)
                while link in self.cut:
                    await asyncio.sleep(0.02)
                if not data:
                    break
                if self.delay:
                    await asyncio.sleep(self.delay)
                writer.write(data)
                await writer.drain()
        writer.close()

    async def accept(self, host, reader, writer):
        # The shim connects host N from 127.0.1.(N + 1).
        source = int(writer.get_extra_info("peername")[0].rpartition(".")[2]) - 1
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", host.ports[2])
        except OSError:
            writer.close()
            return
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self.carry((source, host.number), reader, far_writer),
                self.carry((host.number, source), far_reader, writer),
            )


def front_port(host):
    return host.ports[2] + 30


@contextmanager
def network(hosts):
    made, stop = Network(), threading.Event()

    async def run():
        listeners = [
            await asyncio.start_server(partial(made.accept, it), "127.0.0.1", front_port(it)) for it in hosts
        ]
        while not stop.is_set():
            await asyncio.sleep(0.05)
        for listener in listeners:
            listener.close()

    thread = threading.Thread(target=asyncio.run, args=[run()])
    thread.start()
    try:
        yield made
    finally:
        stop.set()
        thread.join()
