"""What is measured. Each scenario has a Consul of its own, and gives its figures by name."""

import base64
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import rig

Figures = dict[str, float]

ORDINARY = "ordinary.ctmpl"
# As many as keys.ctmpl reads.
KEYS = 5000


def lists(count: int, text: str) -> bool:
    """Consul lists itself too."""
    return text.count("  server ") == count + 1


def holds(part: str, text: str) -> bool:
    return part in text


def delay_ms(subject: rig.Subject, change: Callable[[], object], is_right: Callable[[str], bool]) -> float:
    """From before the change is sent, so Consul's own work on it is included."""
    time.sleep(0.4)
    sent = time.monotonic()
    change()
    return (subject.until(is_right) - sent) * 1000


@contextmanager
def cpu(figures: Figures, name: str, subject: rig.Subject, consul: rig.Consul, per: float = 1) -> Iterator[None]:
    own, theirs = subject.process.cpu_ms(), consul.process.cpu_ms()
    yield
    figures[name] = (subject.process.cpu_ms() - own) / per
    figures[f"Consul's {name}"] = (consul.process.cpu_ms() - theirs) / per


@contextmanager
def fleet(
    command: rig.Command, services: int, *, capped: bool, template: str = ORDINARY
) -> Iterator[tuple[rig.Subject, rig.Consul, Figures]]:
    with rig.consul(capped=capped) as consul:
        consul.fill(services)
        with rig.subject(command, template, consul) as subject:
            complete = subject.until(partial(lists, services * rig.INSTANCES_PER_SERVICE))
            figures = {"first file, ms": (complete - subject.began) * 1000}
            time.sleep(2 + services / 2000)
            yield subject, consul, figures
            figures["peak memory, MiB"] = subject.process.peak_mib()


def failures(subject: rig.Subject, consul: rig.Consul, services: int) -> list[float]:
    total = services * rig.INSTANCES_PER_SERVICE
    return [
        delay_ms(subject, partial(consul.transact, [rig.health(victim, "critical")]), partial(lists, total - failed))
        for failed, victim in enumerate(random.Random(0).sample(range(total), 20), start=1)
    ]


def idle_mib(command: rig.Command) -> float:
    with rig.consul(capped=True) as consul, rig.subject(command, "nothing.ctmpl", consul) as subject:
        subject.until(partial(holds, "nothing"))
        time.sleep(2)
        return subject.process.peak_mib()


def changes(command: rig.Command, services: int, template: str = ORDINARY) -> Figures:
    with (
        fleet(command, services, capped=False, template=template) as (subject, consul, figures),
        cpu(figures, "CPU per change, ms", subject, consul, per=20),
    ):
        figures["change to file, median ms"] = statistics.median(failures(subject, consul, services))
        time.sleep(0.4)
    return figures


def churn(command: rig.Command, services: int) -> Figures:
    total = services * rig.INSTANCES_PER_SERVICE
    with fleet(command, services, capped=False) as (subject, consul, _):
        figures: Figures = {}
        with cpu(figures, "CPU under churn, ms", subject, consul):
            began = time.monotonic()
            for turn, victim in enumerate(random.Random(0).sample(range(total), 500)):
                time.sleep(max(0.0, began + turn / 50 - time.monotonic()))
                consul.transact([rig.health(victim, "critical")])
            subject.until(partial(lists, total - 500))
        return figures


def stock_services(command: rig.Command, services: int) -> Figures:
    with fleet(command, services, capped=True) as (subject, consul, figures):
        with cpu(figures, "CPU at rest, ms a second", subject, consul, per=10):
            time.sleep(10)
        with cpu(figures, "CPU per health change, ms", subject, consul, per=20):
            figures["health change to file, worst ms"] = max(failures(subject, consul, services))
        passing = [int(line.split()[1][1:]) for line in subject.file.read_text().splitlines() if " server i" in line]
        with cpu(figures, "CPU per port change, ms", subject, consul, per=5):
            figures["port change to file, worst ms"] = max(
                delay_ms(subject, partial(consul.transact, [rig.placement(moved, port)]), partial(holds, f":{port} "))
                for port, moved in enumerate(random.Random(1).sample(passing, 5), start=9000)
            )
    return figures


def stock_keys(command: rig.Command) -> Figures:
    with rig.consul(capped=True) as consul:
        old = base64.b64encode(b"old").decode()
        consul.transact([{"KV": {"Verb": "set", "Key": f"app/k{n}", "Value": old}} for n in range(KEYS)])
        with rig.subject(command, "keys.ctmpl", consul) as subject:
            complete = subject.until(lambda text: text.count("=old\n") == KEYS)
            figures = {"first file, ms": (complete - subject.began) * 1000}
            time.sleep(2)
            with cpu(figures, "CPU per change, ms", subject, consul, per=10):
                figures["change to file, worst ms"] = max(
                    delay_ms(subject, partial(put, consul, f"app/k{n}", "new"), partial(holds, f"\n{n}=new\n"))
                    for n in random.Random(0).sample(range(1, KEYS), 10)
                )
            return {**figures, "peak memory, MiB": subject.process.peak_mib()}


def idle_keys(command: rig.Command) -> Figures:
    with rig.consul(capped=True) as consul:
        for n in range(100):
            put(consul, f"app/k{n}", "old")
        with rig.counted(consul) as (relay, reads), rig.subject(command, "idle-keys.ctmpl", relay) as subject:
            time.sleep(60)
            if subject.file.read_text().count("old") != 100:
                raise SystemExit("the file is not right")
            return {"requests in the first minute": sum(reads)}


def put(consul: rig.Consul, key: str, value: object) -> None:
    consul.call("PUT", f"/v1/kv/{key}", str(value))


def one_key(command: rig.Command) -> Figures:
    with rig.consul(capped=True) as consul:
        put(consul, "one", "start")
        with rig.subject(command, "one-key.ctmpl", consul) as subject:
            subject.until(partial(holds, "<start>"))
            delays = [delay_ms(subject, partial(put, consul, "one", n), partial(holds, f"<{n}>")) for n in range(30)]
            figures = {"change to file, median ms": statistics.median(delays)}
            time.sleep(1)
            with cpu(figures, "CPU at rest, ms a second", subject, consul, per=10):
                time.sleep(10)
            return {**figures, "peak memory, MiB": subject.process.peak_mib()}


def floor_ms() -> float:
    """The same change to one key, seen by a bare blocking query and written with one sync and a rename."""
    delays = []
    with rig.consul(capped=True) as consul, tempfile.TemporaryDirectory() as folder:
        reader = rig.Api(consul.port)
        put(consul, "one", "start")
        for turn in range(30):
            reader.send("GET", f"/v1/kv/one?stale&index={consul.call('GET', '/v1/kv/one')[0]['ModifyIndex']}")
            time.sleep(0.4)
            sent = time.monotonic()
            put(consul, "one", turn)
            with Path(folder, "staged").open("w") as staged:
                staged.write(reader.receive()[0]["Value"])
                staged.flush()
                os.fsync(staged.fileno())
            Path(folder, "staged").replace(Path(folder, "file"))
            delays.append((time.monotonic() - sent) * 1000)
    return statistics.median(delays)


def render_ms(binary: Path, example: Path) -> float:
    argv: list[str | Path] = [binary, "render", "--data", example / "data.json", "--env", example / "app.env.j2"]
    times = []
    for _ in range(50):
        began = time.monotonic()
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        times.append((time.monotonic() - began) * 1000)
    return statistics.median(times)
