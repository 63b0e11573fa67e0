#!/usr/bin/env python3
"""Applies changes of instances through HAProxy's runtime API, and reloads it for anything else."""

from __future__ import annotations

import hashlib
import json
import os
import re
import socket
import subprocess
from pathlib import Path
from typing import Any

Instance = dict[str, Any]
ADDRESS = re.compile(r"([0-9]{1,3}(\.[0-9]{1,3}){3}|\[[0-9A-Fa-f:.]+\]):[1-9][0-9]*")


def call(command: str, *expected: str) -> None:
    with socket.socket(socket.AF_UNIX) as api:
        api.settimeout(5)
        api.connect("haproxy.sock")
        api.sendall(f"{command}\n".encode())
        answer = api.makefile().read().strip()
    if answer and not any(words in answer for words in expected):
        raise OSError(f"{command}: {answer}")


def servers(instances: list[Instance]) -> dict[str, Instance]:
    """By the names that the template gives them."""

    def name(it: Instance) -> str:
        identity = f"{it['node']} {it['id']} {it['endpoint']} {it['weight']}"
        return f"{it['service']}/{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    return {name(it): it for it in instances if ADDRESS.fullmatch(it["endpoint"])}


def apply(changes: dict[str, Any]) -> None:
    new = servers(changes["added"] + [it["after"] for it in changes["altered"]])
    old = servers(changes["removed"] + [it["before"] for it in changes["altered"]])
    for name in new.keys() - old.keys():
        settings = f"{new[name]['endpoint']} weight {min(new[name]['weight'], 256)}"
        call(f"add server {name} {settings}", "New server registered", "Already exists")
        call(f"enable server {name}")
    for name in old.keys() - new.keys():
        call(f"disable server {name}")
        # One that is still answering a request stays, disabled, until the next reload.
        call(f"del server {name}", "Server deleted", "still has connections")


def reload() -> None:
    command = ["haproxy", "-D", "-f", "haproxy.cfg", "-p", "haproxy.pid"]
    try:
        call("show version", "")
        command += ["-x", "haproxy.sock", "-sf", *Path("haproxy.pid").read_text().split()]
    except OSError:
        pass  # None is running.
    subprocess.run(command, check=True)
    print("reloaded")


def main() -> None:
    changes = json.loads(Path(os.environ["BECALM_CHANGES"]).read_text())
    if changes["only_instances"]:
        try:
            return apply(changes)
        except OSError as error:
            print(error)
    reload()


main()
