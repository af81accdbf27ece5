"""Each way to install gives a binary that needs nothing of the checkout, and no RocksDB. `make dist` runs first."""

import os
import subprocess
import urllib.request
from pathlib import Path

import pytest

from manual.reader import getting_started
from servers import ROOT


def from_deb(place):
    subprocess.run(["dpkg-deb", "--extract", *ROOT.glob("dist/*.deb"), place], check=True)
    return place / "usr/bin/dolmen", place / "usr/share/dolmen/samples"


def from_tarball(place):
    subprocess.run(
        ["tar", "xf", *ROOT.glob("dist/*.tar.gz"), "--strip-components", "1"], cwd=place, check=True
    )
    return place / "dolmen", place / "samples"


def from_git(place):
    # Sharing the packages' target saves compiling RocksDB again.
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "dist").resolve()
    shared = ["--locked", "--target-dir", target]
    # Cargo would take the checkout's own crates for the commit's, and the other way round.
    clean = ["cargo", "clean", "--release", "--workspace", *shared]
    install = ["cargo", "install", "--git", ROOT.as_uri(), "dolmen", "--root", place, *shared]
    subprocess.run(clean, cwd=ROOT, check=True)
    try:
        subprocess.run(install, cwd=place, check=True)
    finally:
        subprocess.run(clean, cwd=ROOT, check=True)
    return place / "bin/dolmen", ROOT / "samples"


@pytest.mark.parametrize("install", [from_deb, from_tarball, from_git])
def test_an_install_starts_a_cluster_imports_and_plans(install, tmp_path):
    (place := tmp_path / "installed").mkdir()
    binary, samples = install(place)
    assert "rocksdb" not in subprocess.check_output(["ldd", binary], text=True)
    with getting_started(tmp_path, samples, binary) as reader:
        console = reader.json("cluster status")["nodes"][0]["http_url"]
        with urllib.request.urlopen(console) as page:
            assert b"<title>Dolmen" in page.read()
