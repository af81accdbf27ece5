"""What is done to a cluster. Each fault is a generator that does harm, yields while that lasts, and then mends it."""

import os
import signal
import struct

from servers import eventually

from .network import front_port

CONTROLS = ["host", "clock_seconds", "sync_fails", "disk_is_full"]


class Victim:
    """A cluster whose nodes run under the shim, and talk through the network."""

    def __init__(self, cluster, size, network, shim, random):
        self.cluster, self.network, self.shim, self.random = cluster, network, shim, random
        self.hosts, self.spare = cluster.hosts[:size], cluster.hosts[size]
        for host in cluster.hosts:
            self.controls(host).write_bytes(struct.pack("4q", host.number, 0, 0, 0))
        cluster.found([self.start(host) for host in self.hosts])

    def controls(self, host):
        return host.log.with_suffix(".controls")

    def set(self, hosts, control, value):
        for host in hosts:
            with self.controls(host).open("r+b") as file:
                file.seek(8 * CONTROLS.index(control))
                file.write(struct.pack("q", value))

    def start(self, host):
        host.kill()
        variables = {"LD_PRELOAD": self.shim, "CHAOS_CONTROLS": self.controls(host)}
        return host.start("--advertise", f"127.0.0.1:{front_port(host)}", **variables)

    def restart_the_dead(self):
        for host in self.hosts:
            if not host.runs():
                assert host.process.returncode in (0, -signal.SIGKILL), (
                    f"{host.log.name} has an unexpected end"
                )
                self.start(host)

    def status(self):
        return self.cluster.json("cluster", "status", nodes=[{"grpc": it.grpc} for it in self.hosts])

    def change(self, *arguments, without=None):
        self.cluster.run(
            "cluster", *arguments, nodes=[{"grpc": it.grpc} for it in self.hosts if it is not without]
        )

    def some(self, most):
        return self.random.sample(self.hosts, self.random.randint(1, most))

    def any_set(self):
        return self.hosts if self.random.random() < 0.3 else self.some(len(self.hosts))

    def minority(self):
        return self.some(len(self.hosts) // 2)

    def leader(self):
        leader = self.status()["leader"]
        return next((host for host in self.hosts if host.id() == leader), self.hosts[0])

    def cut(self, links):
        self.network.cut = {(a.number, b.number) for a, b in links}
        yield
        self.network.cut = set()

    def side(self):
        """Returns a minority that often has the leader, and the rest."""
        few = [self.leader()] if self.random.random() < 0.5 else self.minority()
        return few, [host for host in self.hosts if host not in few]


def kill_at_once(hosts):
    for host in hosts:
        host.process.kill()
    for host in hosts:
        host.kill()


def data_files(host):
    return sorted(path for path in host.directory.rglob("*") if path.is_file())


def lose_unsynced(host, random):
    """Cuts each file back to what was synced, or to somewhere in what was not."""
    for path in data_files(host):
        has_synced = "user.synced" in os.listxattr(path)
        synced = struct.unpack("q", os.getxattr(path, "user.synced"))[0] if has_synced else 0
        if synced < (size := path.stat().st_size):
            os.truncate(path, random.choice([synced, random.randint(synced, size)]))


def kill(victim):
    kill_at_once(victim.any_set())
    yield


def kill_leader(victim):
    victim.leader().kill()
    yield


def stop(victim):
    host = victim.random.choice(victim.hosts)
    host.process.terminate()
    yield
    host.process.wait()


def power_loss(victim):
    hosts = victim.any_set()
    kill_at_once(hosts)
    for host in hosts:
        lose_unsynced(host, victim.random)
    yield


def pause(victim):
    hosts = [victim.leader()] if victim.random.random() < 0.5 else victim.any_set()
    for host in hosts:
        host.process.send_signal(signal.SIGSTOP)
    yield
    for host in hosts:
        host.process.send_signal(signal.SIGCONT)


def failing_disk(victim, control):
    hosts = victim.any_set()
    victim.set(hosts, control, 1)
    yield
    # One may have no cause to write once the others have stopped.
    eventually(lambda: not all(host.runs() for host in hosts))
    kill_at_once(hosts)
    victim.set(hosts, control, 0)
    for host in hosts:
        assert host.process.returncode in (1, -signal.SIGKILL), f"{host.log.name} did not stop cleanly"
        # What a failed sync did not write is gone, whatever a later one reports.
        lose_unsynced(host, victim.random)
        victim.start(host)


def failing_sync(victim):
    yield from failing_disk(victim, "sync_fails")


def full_disk(victim):
    yield from failing_disk(victim, "disk_is_full")


def partition(victim):
    few, rest = victim.side()
    yield from victim.cut([link for a in few for b in rest for link in ((a, b), (b, a))])


def one_way_partition(victim):
    senders, receivers = victim.random.sample(victim.side(), 2)
    yield from victim.cut([(a, b) for a in senders for b in receivers])


def partial_partition(victim):
    """Leaves one node that still hears from both sides."""
    few, rest = victim.side()
    rest.remove(victim.random.choice(rest))
    yield from victim.cut([link for a in few for b in rest for link in ((a, b), (b, a))])


def delay(victim):
    victim.network.delay = victim.random.choice([0.005, 0.05, 0.2])
    yield
    victim.network.delay = 0


def clock_jump(victim):
    few, _ = victim.side()
    victim.set(
        few, "clock_seconds", victim.random.choice([-1, 1]) * victim.random.choice([30, 3600, 400 * 86400])
    )
    yield
    victim.set(few, "clock_seconds", 0)


def transfer(victim):
    victim.change("transfer-leader")
    yield


def replace(victim, host, id):
    host.wipe()
    victim.change("replace", id, victim.start(host).grpc, "--yes", without=host)


def wiped_disk(victim):
    host = victim.random.choice(victim.hosts)
    id = host.id()
    host.kill()
    yield
    replace(victim, host, id)


def damaged_file(victim):
    """Flips a bit in a file of the log or of a table, or tears its end off, so that the node must stop or catch up."""
    host, random = victim.random.choice(victim.hosts), victim.random
    id = host.id()
    host.kill()
    path = random.choice(
        [it for it in data_files(host) if it.suffix in (".log", ".sst") and it.stat().st_size]
    )
    with path.open("r+b") as file:
        byte = file.read()[place := random.randrange(path.stat().st_size)]
        file.seek(place)
        if random.random() < 0.5:
            file.write(bytes([byte ^ 1 << random.randrange(8)]))
        else:
            file.truncate()
    victim.start(host)
    yield
    goal = victim.status()["revision"]
    eventually(
        lambda: (
            not host.runs()
            or any(it["id"] == id and it["revision"] >= goal for it in victim.status()["nodes"])
        )
    )
    replace(victim, host, id)


def move_to_another_host(victim):
    old, new = victim.random.choice(victim.hosts), victim.start(victim.spare)
    victim.change("add", new.grpc)
    victim.hosts.append(new)
    yield
    victim.change("remove", old.id(), "--yes", without=old)
    victim.hosts.remove(old)
    old.wipe()
    victim.spare = old


ON_ANY_CLUSTER = [kill, kill_leader, stop, power_loss, pause, failing_sync, full_disk]
BETWEEN_NODES = [partition, one_way_partition, partial_partition, delay, clock_jump, transfer]
ON_MEMBERS = [wiped_disk, damaged_file, move_to_another_host]
