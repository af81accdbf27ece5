"""Harms Dolmen's nodes while Druid uses them."""

import itertools
import os
import signal
import socket
import struct
import threading
from contextlib import contextmanager, suppress

from servers import address


@contextmanager
def changing_leaders(cluster, spared, seconds):
    """Kills the leader and stops it gently, in turn. Yields the signals that have been sent.

    The spared node, which Druid uses, is only paused until another leads.
    """
    sent, ended = [], threading.Event()

    def harm():
        signals = itertools.cycle([signal.SIGKILL, signal.SIGTERM])
        while not ended.wait(seconds):
            leader = cluster.roles()[0]
            if leader["id"] == spared["id"]:
                with cluster.paused(leader):
                    leader = cluster.successor(leader)
            sent.append(next(signals))
            os.kill(leader["pid"], sent[-1])

    thread = threading.Thread(target=harm)
    thread.start()
    try:
        yield sent
    finally:
        ended.set()
        thread.join()


def messages(stream):
    """Yields a client's messages, each with the text of the statement that it binds, if it does."""
    statements, has_type = {}, False
    while len(head := stream.read(4 + has_type)) == 4 + has_type:
        body = stream.read(struct.unpack("!I", head[-4:])[0] - 4)
        kind, names = head[:-4], body.split(b"\0", 2)
        if kind == b"P":
            statements[names[0]] = names[1]
        yield head + body, statements[names[1]] if kind == b"B" else None
        # Requests for encryption come before the startup message, and have no type either.
        has_type = has_type or len(body) > 4


class Tripwire:
    """A proxy to one node. Once armed, it harms that node at the COMMIT of a transaction that inserts segments."""

    def __init__(self, node):
        self.target, self.trap = address(node["sql"]), None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def arm(self, harm, commit_arrives):
        """If the COMMIT arrives, it is the reply that is lost."""
        self.trap = harm, commit_arrives

    def accept(self):
        while True:
            threading.Thread(target=self.serve, args=self.listener.accept()[:1], daemon=True).start()

    def serve(self, client):
        host, port = self.target.split(":")
        with suppress(OSError), client, socket.create_connection((host, int(port))) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            before_reply = []
            threading.Thread(target=self.reply, args=(server, client, before_reply), daemon=True).start()
            publishes = False
            for message, statement in messages(client.makefile("rb")):
                publishes |= statement is not None and statement.startswith(b"INSERT INTO druid_segments ")
                if statement == b"COMMIT":
                    if publishes and self.trap:
                        (harm, commit_arrives), self.trap = self.trap, None
                        before_reply.append(harm) if commit_arrives else harm()
                    publishes = False
                server.sendall(message)
            server.shutdown(socket.SHUT_RDWR)

    def reply(self, server, client, before_reply):
        with suppress(OSError):
            while data := server.recv(65536):
                if not before_reply:
                    client.sendall(data)
                elif b"COMMIT\0" in data:
                    before_reply[0]()
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
