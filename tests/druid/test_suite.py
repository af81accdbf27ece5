"""Druid's own metadata tests, from its published test jars, and pgjdbc's releases."""

import os
import subprocess

import pytest

from servers import address, password

from . import jars

OPENED = [
    "java.io",
    "java.lang",
    "java.nio",
    "java.util",
    "jdk.internal.misc",
    "jdk.internal.ref",
    "sun.nio.ch",
]
JVM = [
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Xmx2g",
    "-ea",
    "-Duser.timezone=UTC",
    "-Duser.language=en",
]


def java(program, url, *arguments, check=False, **options):
    jdbc = f"jdbc:postgresql://{address(url)}/druid"
    variables = {"SUITE_JDBC_URL": jdbc, "SUITE_USER": "druid", "SUITE_PASSWORD": password(url) or ""}
    command = [program, *JVM, "-Dfile.encoding=UTF-8", *arguments]
    return subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=check, **options
    )


@pytest.mark.parametrize("role", [0, 1], ids=["leader", "follower"])
def test_metadata_suite(cluster, role, tmp_path):
    options = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED]
    options += [f"-Djava.io.tmpdir={tmp_path}", "-cp", jars.suite()]
    arguments = [jars.JAVA / "suite/classes.txt", "", tmp_path / "suite.log"]
    output = java(
        jars.DRUID_JAVA, cluster.roles()[role]["sql"], *options, "Runner", *arguments, cwd=tmp_path
    ).stdout
    # As on PostgreSQL 18. The tests that are skipped skip themselves.
    assert output.splitlines()[-1] == "754 passed, 0 failed, 15 skipped", output


@pytest.mark.parametrize("version", ["42.2.14", "42.4.1", "42.6.0", "42.7.2", "42.7.15"])
def test_driver(urls, version):
    ours, theirs = (
        java("java", url, "-cp", jars.driver(version), jars.JAVA / "Probe.java", check=True) for url in urls
    )
    assert ours.stdout == theirs.stdout
