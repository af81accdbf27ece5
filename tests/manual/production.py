"""The manual's way to production and back from a disaster, with three loopback addresses as hosts."""

import shutil
import socket
from contextlib import contextmanager

import servers

from .reader import Reader, blocks

HOSTS = {number: f"127.0.0.{10 + number}" for number in (1, 2, 3)}


class Operator(Reader):
    def __init__(self, directory, base):
        super().__init__(directory)
        self.grpc_port, self.nodes = base, {}
        self.names = {
            f"{it}{number}.example.com": host for number, host in HOSTS.items() for it in ("node", "new")
        }
        self.names |= {f":{port}": f":{base + port - 7460}" for port in (7460, 7480, 7500, 7520)}
        self.names |= {"/etc/dolmen": directory / "certs", "s3://backups": f"file://{directory}/backups"}
        self.names |= {"/var/lib/dolmen": self.data(1)}

    def data(self, number):
        return self.directory / f"data-{number}"

    def listens(self, number):
        with socket.socket() as probe:
            return probe.connect_ex((HOSTS[number], self.grpc_port)) == 0

    def start(self, number):
        [config], host = blocks("deploying.md", "Start", "toml"), HOSTS[number]
        names = {"0.0.0.0": host, "node1.example.com": host, "/var/lib/dolmen": self.data(number)}
        (self.directory / f"certs/{number}.toml").write_text(self.own(config, **names))
        line = blocks("deploying.md", "Start")[0]
        self.nodes[number] = self.leave_running(line, **{"dolmen.toml": f"{number}.toml"})
        servers.eventually(lambda: self.listens(number))

    def lose(self, *numbers):
        for number in numbers:
            self.nodes[number].kill()
        for number in numbers:
            self.nodes[number].wait()
            shutil.rmtree(self.data(number))

    def deploy(self):
        self.follow("deploying.md", "Certificates")
        for number in HOSTS:
            self.start(number)
        self.paste_exports(self.type(blocks("deploying.md", "Start")[1]))

    def move_in(self, source, release):
        """Returns the properties for Druid."""
        load, configure = blocks("moving.md", "The cut-over")
        self.type(load, **{"postgresql://druid@db.example.com/druid": source})
        self.follow("backup.md")
        lines = self.own(self.type(configure, **{" 37 ": f" {release} "})).splitlines()
        return dict(line.split("=", 1) for line in lines if not line.startswith("#"))

    def set_up_cascade(self, overlord):
        """Follows the tutorial but for its last step, which takes the cascade down again."""
        (self.directory / "orders.json").write_text(*blocks("compaction.md", "Tutorial", "json"))
        for block in blocks("compaction.md", "Tutorial")[:-1]:
            self.type(block, **{"http://overlord1:8081,http://overlord2:8081": overlord})

    def replace_a_node(self):
        self.lose(3)
        self.start(3)
        self.follow("recovering.md", "One node is gone")

    def restore_after_losing_all(self):
        wanted = self.json("cluster status")["revision"]
        servers.eventually(lambda: self.json("cluster status")["backup"]["restorable_revision"] >= wanted)
        self.lose(*HOSTS)
        restore, found = blocks("recovering.md", "Every node is gone")
        self.type(restore)
        for number in HOSTS:
            self.start(number)
        self.type(found)
        self.follow("recovering.md", "After a restore")


@contextmanager
def deployed(directory):
    with servers.ports() as base, Operator(directory, base) as operator:
        operator.deploy()
        yield operator
