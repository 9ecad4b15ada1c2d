"""Following a page of the docs as a reader would: saving its files and typing its commands.

A block with a title is a file, or a diff to one. In a console block, each line after a command must be
in its output, with `...` for anything. If the block is marked `varies`, its figures may differ.
"""

import os
import re
import shlex
import subprocess
import sys

from tests.environments import NO_OTHER_PLUGINS

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)"| (varies))?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def follow(page, folder):
    """Do all that the page says in `folder`, and give the number of commands."""
    (folder / ".bin").mkdir()
    for name, arguments in (("python", ""), ("hostrt", "-m hostrt")):
        (folder / ".bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (folder / ".bin" / name).chmod(0o755)
    env = {name: value for name, value in os.environ.items() if name not in ("HOSTRT_BACKEND", "HOSTRT_CHECKED")}
    env |= {"PATH": f"{folder / '.bin'}{os.pathsep}{env['PATH']}", "PYTEST_ADDOPTS": "-p hostrt.testing.plugin"}
    env |= NO_OTHER_PLUGINS
    commands = 0
    for language, title, varies, text in BLOCK.findall(page.read_text()):
        if language == "diff":
            _patch(folder / title, text)
        elif title:
            (folder / title).write_text(text)
        else:
            assert language == "console", f"nothing runs this block:\n{text}"
            for session in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                _type(session, bool(varies), folder, env)
                commands += 1
    return commands


def _patch(path, diff):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != sign) for sign in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def _type(session, varies, folder, env):
    command, *expected = session.splitlines()
    result = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True, check=False)
    output = result.stdout + result.stderr
    fails = any(line.startswith(("E ", "hostrt: error")) for line in expected)
    assert (result.returncode != 0) == fails, f"{command}\n{output}"
    if varies:  # on a busy machine, the tuner may keep the default
        output = output.replace("stored, default", "default")
    for line in expected:
        line = re.sub(r"\d[\d,.]*", "...", line) if varies else line
        pattern = r"\s+".join(re.escape(word).replace(r"\.\.\.", ".*") for word in line.split())
        assert re.search(pattern, output), f"{command} did not print {line!r}:\n{output}"
