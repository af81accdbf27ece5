"""Someone who types the manual's commands into a shell, with their own names and paths in place of its examples."""

import json
import os
import re
import subprocess
import textwrap
from contextlib import ExitStack, contextmanager

import servers
from servers import ROOT


def blocks(page, heading=None, language="sh"):
    """Returns the code under one heading of a page or, given none, before its first."""
    start, *sections = re.split(r"^## ", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    [text] = [it for it in sections if it.startswith(f"{heading}\n")] if heading else [start]
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found, f"{page} has no code under {heading}"
    return [textwrap.dedent(it.rstrip(" ")) for it in found]


class Reader(ExitStack):
    def __init__(self, directory, binary=servers.DOLMEN):
        super().__init__()
        self.directory, self.names = directory, {}
        path = os.pathsep.join(map(str, [binary.parent, servers.POSTGRES, os.defpath]))
        self.variables = servers.OFFLINE | {"PATH": path}

    def own(self, text, **names):
        names = self.names | names
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        return re.sub(pattern, lambda found: str(names[found[0]]), text)

    def type(self, script, **names):
        """Runs some lines, answers yes to each question, and returns what they print. Exported variables last."""
        saved = self.directory / "variables"
        line = ["bash", "-e", "-o", "pipefail", "-c", f"{self.own(script, **names)}\nenv -0 > {saved}"]
        options = {"cwd": self.directory, "env": self.variables, "capture_output": True, "text": True}
        printed = servers.succeeded(subprocess.run(line, input="y\n" * 10, check=False, **options))
        self.variables = dict(it.split("=", 1) for it in saved.read_text().split("\0")[:-1])
        return printed

    def follow(self, page, heading=None, **names):
        return "".join(self.type(block, **names) for block in blocks(page, heading))

    def paste_exports(self, printed):
        self.type("\n".join(re.findall(r"export \w+=\S+", printed)))

    def json(self, words):
        return json.loads(self.type(f"dolmen {words} -o json"))

    def leave_running(self, line, **names):
        """Starts a command in a terminal of its own."""
        variables = {name: value for name, value in self.variables.items() if not name.startswith("DOLMEN_")}
        shell = ["bash", "-c", f"exec {self.own(line, **names)}"]
        process = subprocess.Popen(
            shell, cwd=self.directory, env=variables, stdout=subprocess.PIPE, text=True
        )
        self.enter_context(process)
        self.callback(process.terminate)
        return process


@contextmanager
def getting_started(directory, samples, binary=servers.DOLMEN):
    """Follows that page, and yields the reader while its cluster still runs."""
    page = "getting-started.md"
    with servers.ports() as base, Reader(directory, binary) as reader:
        (directory / "samples").symlink_to(samples)
        [start] = blocks(page, "Start a cluster")
        printed = reader.leave_running(f"{start.strip()} --base-port {base}").stdout
        reader.paste_exports("".join(next(printed) for _ in range(6)))
        assert "index_parallel" in reader.follow(page, "Load and look")
        before = reader.json("segment datasources --count")
        assert re.search(r"Marked as unused [1-9]", reader.follow(page, "Undo a mistake"))
        assert reader.json("segment datasources --count") == before
        assert "waiting" in reader.follow(page, "Plan a cascade")
        yield reader
