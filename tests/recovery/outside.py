"""Starts the other servers that recovery deals with, on loopback: an S3 server, and MariaDB."""

import getpass
import json
import os
import re
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from servers import CACHE, eventually, is_free, ports

WEED = CACHE / "seaweedfs-4.18/bin/weed"
S3_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "the-secret-of-the-tester"}


@contextmanager
def process(line, **options):
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def s3_url(port, path):
    return f"s3://backups/{path}?endpoint=http://127.0.0.1:{port}"


@contextmanager
def seaweedfs():
    """Yields the port of an S3 server that has the bucket `backups`, and checks signatures."""
    if not WEED.exists():
        pytest.skip("`scripts/setup s3` has not fetched SeaweedFS")
    with tempfile.TemporaryDirectory() as directory, ports() as base:
        key = dict(zip(["accessKey", "secretKey"], S3_CREDENTIALS.values(), strict=True))
        identity = {"name": "tester", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
        Path(directory, "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={directory}", "-master.telemetry=false"]
        flags += ["-master.volumeSizeLimitMB=256", "-volume.max=0", "-volume.minFreeSpace=0"]
        flags += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        flags += [f"-{part}.localSocket={directory}/{part}.sock" for part in ("filer", "s3")]
        for number, part in enumerate(["s3", "master", "volume", "filer"]):
            flags += [f"-{part}.port={base + number}", f"-{part}.port.grpc={base + 10 + number}"]
        with process([WEED, "server", *flags], cwd=directory, env={}):
            eventually(lambda: not is_free(base))
            shell = [WEED, "shell", f"-master=127.0.0.1:{base + 1}.{base + 11}"]
            shell += [f"-filer=127.0.0.1:{base + 3}.{base + 13}"]
            script = b"s3.bucket.create -name backups\n"
            subprocess.run(shell, input=script, cwd=directory, env={}, capture_output=True, check=True)
            yield base


class Relay(socketserver.ThreadingTCPServer):
    """Passes HTTP on to a port. It calls `on_step` before each request, and again before its answer."""

    daemon_threads = True

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", self.server.target)) as target:
                threading.Thread(target=self.pump, args=(target, self.request), daemon=True).start()
                self.pump(self.request, target)

        def pump(self, source, sink):
            with suppress(OSError):
                while (data := source.recv(1 << 16)) and not self.server.is_down:
                    if start := re.match(rb"(GET|PUT|POST|DELETE|HEAD) /|HTTP/1", data):
                        self.server.on_step((start[1] or b"answer").decode())
                    sink.sendall(data)
            for end in source, sink:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.target, self.port, self.is_down = target, self.server_address[1], False
        self.on_step = lambda _: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@contextmanager
def mariadb():
    """Yields a port, and a function that runs a script in the database `druid`."""
    server = shutil.which("mariadbd", path=os.environ["PATH"] + ":/usr/sbin")
    with tempfile.TemporaryDirectory() as directory, ports() as port:
        flags = ["--no-defaults", f"--datadir={directory}/data", f"--user={getpass.getuser()}"]
        flags += ["--innodb-log-file-size=8M", "--skip-name-resolve"]
        install = ["mariadb-install-db", *flags, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(install, capture_output=True, check=True)
        flags += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={directory}/socket"]

        def run(script, database="druid"):
            client = ["mariadb", "--no-defaults", f"--socket={directory}/socket", "--user=root"]
            subprocess.run(
                [*client, "--default-character-set=utf8mb4", database], input=script.encode(), check=True
            )

        with process([server, *flags]):
            eventually(lambda: not is_free(port) and Path(directory, "socket").exists())
            run("CREATE DATABASE druid CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", "mysql")
            yield port, run
