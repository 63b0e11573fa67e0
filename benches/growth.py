"""becalm's CPU at one and ten times a size. The data is a file, so that no server's time is in it."""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import rig
from scenarios import Figures

Data = dict[str, object]


@dataclass
class Case:
    blocks: list[dict[str, str]]
    # The data, for a value that reaches every file.
    data: Callable[[int], Data]
    # Data that is in place for a while before the change.
    interlude: Data | None = None
    flags: tuple[str, ...] = ("--no-damping",)


def one_key(value: int) -> Data:
    return {"keys": {"k": str(value)}}


def templates(size: int) -> Case:
    return Case([{"contents": '{{ key "k" }}', "destination": f"out/{n}"} for n in range(size)], one_key)


def targets(size: int) -> Case:
    return Case([{**block, "command": f"true {n}"} for n, block in enumerate(templates(size).blocks)], one_key)


def service(size: int, port: int, status: str = "passing") -> Data:
    return {
        "services": {"s": [{"id": f"i{n}", "address": "10.0.0.1", "port": port, "status": status} for n in range(size)]}
    }


def instances(size: int) -> Case:
    text = '{{ range service "s" }}{{ .ID }} {{ .Port }}\n{{ end }}'
    return Case([{"contents": text, "destination": "out/file"}], lambda port: service(size, port))


def held_instances(size: int) -> Case:
    """They all fail, are held, and return."""
    case = instances(size)
    return Case(case.blocks, case.data, service(size, FIRST, "critical"), ("--fall", "0"))


def keys(size: int) -> Case:
    text = f'{{{{ range loop {size} }}}}{{{{ key (printf "k/%d" .) }}}}\n{{{{ end }}}}'
    return Case(
        [{"contents": text, "destination": "out/file"}],
        lambda value: {"keys": {f"k/{n}": str(value) for n in range(size)}},
    )


def chain(size: int) -> Case:
    """Each key names the next."""
    text = '{{ $at := "0" }}{{ range loop ' + str(size) + ' }}{{ $at = key (print "k/" $at) }}{{ end }}{{ $at }}'
    links = {f"k/{n}": str(n + 1) for n in range(size - 1)}
    return Case(
        [{"contents": text, "destination": "out/file"}], lambda value: {"keys": {**links, f"k/{size - 1}": str(value)}}
    )


def items(size: int) -> Case:
    text = '{{ range ls "k" }}{{ emit .Key .Value }}{{ end }}'
    return Case([{"contents": text, "destination": "out/"}], keys(size).data)


CASES: dict[str, tuple[Callable[[int], Case], int]] = {
    "templates": (templates, 100),
    "targets with a command": (targets, 100),
    "instances": (instances, 4000),
    "held instances": (held_instances, 4000),
    "keys": (keys, 1000),
    "keys in a chain": (chain, 1000),
    "items": (items, 200),
}
FIRST, SECOND = 61001, 61002


def settle(process: rig.Process) -> float:
    """The process's CPU time, once that has all but stopped growing."""
    before = process.cpu_ms()
    while True:
        time.sleep(1)
        if process.cpu_ms() - before < 5:
            return process.cpu_ms()
        before = process.cpu_ms()


def wait_for_files(folder: Path, value: int) -> None:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        files = list(folder.glob("out/[!.]*"))
        if files and all(str(value) in file.read_text() for file in files):
            return
        time.sleep(0.2)
    raise SystemExit("the files were not right within 300 s")


def measure(binary: Path, case: Case) -> Figures:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def put(data: Data) -> None:
            (folder / "next.json").write_text(json.dumps(data))
            (folder / "next.json").replace(folder / "data.json")

        blocks = [{**block, "destination": f"{folder}/{block['destination']}"} for block in case.blocks]
        (folder / "config.json").write_text(json.dumps({"template": blocks}))
        put(case.data(FIRST))
        argv = [str(binary), "watch", "-c", f"{folder}/config.json", "--data", f"{folder}/data.json", *case.flags]
        with rig.started(argv, {}) as process:
            wait_for_files(folder, FIRST)
            start = before = settle(process)
            if case.interlude is not None:
                put(case.interlude)
                before = settle(process)
            put(case.data(SECOND))
            wait_for_files(folder, SECOND)
            return {"start": start, "change": settle(process) - before}
