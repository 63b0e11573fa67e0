"""What `becalm agent` adds to a request, and what blocked clients cost it and Consul."""

import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import rig
from scenarios import Figures, put

CLIENTS = 2000
SERVICES = 100
REQUESTS = 2000


@contextmanager
def started(binary: Path, consul: rig.Consul) -> Iterator[tuple[rig.Api, rig.Process]]:
    api = rig.Api(rig.free_ports(1)[0])
    with rig.started([str(binary), "agent", "--bind", api.address, "--consul-addr", consul.address], {}) as process:
        api.wait_for("/v1/status/leader")
        yield api, process


def request_ms(api: rig.Api) -> float:
    began = time.perf_counter()
    api.call("GET", "/v1/kv/one")
    return (time.perf_counter() - began) * 1000


def latency(binary: Path) -> Figures:
    """The two ways take turns, so that both meet the same noise."""
    with rig.consul(capped=True) as consul, started(binary, consul) as (agent, _):
        put(consul, "one", "value")
        direct, passed = zip(*((request_ms(consul), request_ms(agent)) for _ in range(REQUESTS)), strict=True)
    return {
        "a request straight to Consul, median ms": statistics.median(direct),
        "the same through the agent, median ms": statistics.median(passed),
    }


def open_sockets(process: rig.Process) -> int:
    return sum(str(each.readlink()).startswith("socket:") for each in Path(f"/proc/{process.pid}/fd").iterdir())


def blocked(binary: Path, kind: str, path: str) -> Figures:
    """Each client blocks on one of the services, or on one of as many keys."""
    with rig.consul(capped=False) as consul, started(binary, consul) as (agent, process), ExitStack() as clients:
        consul.fill(SERVICES)
        before = open_sockets(consul.process)
        for client in range(CLIENTS):
            connection = clients.enter_context(socket.create_connection(("127.0.0.1", agent.port)))
            connection.sendall(
                f"GET {path.format(client % SERVICES)}index={2**62} HTTP/1.1\r\nHost: a\r\n\r\n".encode()
            )
        time.sleep(8)
        return {
            f"{CLIENTS:,} clients blocked on {SERVICES} {kind}: peak memory, MiB": process.peak_mib(),
            f"connections to Consul for those on {kind}": open_sockets(consul.process) - before,
        }


def measure(binary: Path) -> Figures:
    services = blocked(binary, "services", "/v1/health/service/s{}?passing&")
    return latency(binary) | services | blocked(binary, "keys", "/v1/kv/k{}?")
