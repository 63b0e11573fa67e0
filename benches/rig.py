"""Real servers on free loopback ports, and the two programs that are measured."""

import fcntl
import http.client
import json
import os
import resource
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

TEMPLATES = Path(__file__).resolve().parent / "templates"
INSTANCES_PER_SERVICE = 10
NODES = 100

# `Subject` waits for this signal, so no thread may take it.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])


def program(name: str) -> str:
    """A server on the PATH, or where the tests install it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hashi-dev-servers", "bin")
    found = shutil.which(name) or shutil.which(name, path=cache)
    if found is None:
        raise SystemExit(f"{name} is not on the PATH; `cargo test` installs it")
    return found


def free_ports(count: int) -> list[int]:
    held = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [int(each.getsockname()[1]) for each in held]
    for each in held:
        each.close()
    return ports


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid

    def cpu_ms(self) -> float:
        """Of all its threads, those that have ended included. The id is that of the process's CPU clock on Linux."""
        return time.clock_gettime(-8 * self.pid - 6) * 1000

    def peak_mib(self) -> float:
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(fields["VmHWM"].split()[0]) / 1024


@contextmanager
def started(argv: list[str], env: dict[str, str]) -> Iterator[Process]:
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "CHECKPOINT_DISABLE": "1", **env}
        child = subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            yield Process(child.pid)
        finally:
            child.kill()
            child.wait()


class Api:
    def __init__(self, port: int) -> None:
        self.port, self.address = port, f"127.0.0.1:{port}"
        # Consul caps connections by their source, and this one is not to count against the subject.
        self.connection = http.client.HTTPConnection(self.address, timeout=60, source_address=("127.0.0.2", 0))

    def send(self, method: str, path: str, body: str = "") -> None:
        self.connection.request(method, path, body.encode())

    def receive(self) -> Any:
        response = self.connection.getresponse()
        text = response.read()
        if response.status != 200:
            raise OSError(f"{response.status} {text[:200]!r}")
        return json.loads(text)

    def call(self, method: str, path: str, body: str = "") -> Any:
        self.send(method, path, body)
        return self.receive()

    def wait_for(self, path: str) -> None:
        for _ in range(600):
            try:
                if self.call("GET", path):
                    return
            except OSError:
                self.connection.close()
            time.sleep(0.1)
        raise SystemExit(f"nothing answers at {self.address}")


class Consul(Api):
    """Instance `n` is the `n % 10`th of service `n // 10`."""

    def __init__(self, port: int, process: Process) -> None:
        super().__init__(port)
        self.process = process

    def transact(self, operations: list[dict[str, Any]]) -> None:
        while operations:
            batch, operations = operations[:64], operations[64:]
            self.call("PUT", "/v1/txn", json.dumps(batch))

    def fill(self, services: int) -> None:
        everyone = range(services * INSTANCES_PER_SERVICE)
        nodes = [{"Node": f"n{n}", "Address": f"10.1.0.{n + 1}"} for n in range(NODES)]
        self.transact([{"Node": {"Verb": "set", "Node": node}} for node in nodes])
        self.transact([placement(n, 8000) for n in everyone])
        self.transact([health(n, "passing") for n in everyone])


def placement(instance: int, port: int) -> dict[str, Any]:
    service = {"ID": f"i{instance}", "Service": f"s{instance // INSTANCES_PER_SERVICE}", "Port": port}
    return {"Service": {"Verb": "set", "Node": f"n{instance % NODES}", "Service": service}}


def health(instance: int, status: str) -> dict[str, Any]:
    name = f"i{instance}"
    check = {"Node": f"n{instance % NODES}", "CheckID": name, "Name": name, "ServiceID": name, "Status": status}
    return {"Check": {"Verb": "set", "Check": check}}


@contextmanager
def consul(*, capped: bool) -> Iterator[Consul]:
    http_port, server, lan = free_ports(3)
    ports = f"ports {{ http = {http_port} server = {server} serf_lan = {lan} serf_wan = -1 dns = -1 grpc = -1 }}"
    # A newer Consul does not start with a cap that its open files would not allow.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 100
    limits = "" if capped else f"limits {{ http_max_conns_per_client = {most} }}"
    settings = f"disable_update_check = true\n{ports}\n{limits}"
    argv = [program("consul"), "agent", "-dev", "-bind", "127.0.0.1", "-log-level", "err", "-hcl", settings]
    with tempfile.TemporaryDirectory() as data, started(argv, {"CONSUL_AGENT_DATA_DIR": data}) as process:
        api = Consul(http_port, process)
        api.wait_for("/v1/health/service/consul?passing")
        yield api


@contextmanager
def counted(server: Api) -> Iterator[tuple[Api, list[int]]]:
    """A relay to `server`, and numbers that add up to the reads that have gone through it."""
    reads: list[int] = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", server.port)) as upstream, suppress(OSError):
                peers = {self.request: upstream, upstream: self.request}
                while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                    reads.append(data.count(b"GET /v1/"))
                    peers[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.socket.listen(1024)
        threading.Thread(target=relay.serve_forever).start()
        try:
            yield Api(relay.server_address[1]), reads
        finally:
            relay.shutdown()


@contextmanager
def vault() -> Iterator[Api]:
    """Vault Agent, which holds consul-template's engine, renders nothing until it has logged in."""
    api = Api(free_ports(1)[0])
    flags = ["-dev", "-dev-no-store-token", "-dev-root-token-id", "root", "-dev-listen-address", api.address]
    with started([program("vault"), "server", *flags], {}):
        api.wait_for("/v1/sys/health")
        yield api


# Gives the command that keeps `out/file` current from a template, in the template's folder.
Command = Callable[[Path], list[str]]


def becalm(binary: Path, *flags: str) -> Command:
    return lambda template: [str(binary), "watch", "--template", f"{template}:{template.parent}/out/file", *flags]


def consul_template(template: Path) -> list[str]:
    return ["consul-template", "-log-level", "warn", "-template", f"{template}:{template.parent}/out/file"]


def engine(server: Api) -> Command:
    """For a machine without consul-template itself."""

    def command(template: Path) -> list[str]:
        folder = template.parent
        (folder / "token").write_text("root")
        settings = {
            "vault": {"address": f"http://{server.address}"},
            "auto_auth": {"method": [{"type": "token_file", "config": {"token_file_path": f"{folder}/token"}}]},
            "template": [{"source": str(template), "destination": f"{folder}/out/file"}],
        }
        (folder / "agent.json").write_text(json.dumps(settings))
        return [program("vault"), "agent", "-log-level", "warn", "-config", f"{folder}/agent.json"]

    return command


class Subject:
    def __init__(self, process: Process, file: Path, began: float) -> None:
        self.process, self.file, self.began = process, file, began

    def until(self, is_right: Callable[[str], bool], patience: float = 120) -> float:
        """When the file became right. The kernel signals each rename in its folder, so nothing is polled."""
        deadline = time.monotonic() + patience
        while signal.sigtimedwait([signal.SIGIO], max(0.0, deadline - time.monotonic())):
            moment = time.monotonic()
            if self.file.exists() and is_right(self.file.read_text()):
                return moment
        raise SystemExit(f"the file was not right within {patience} s")


@contextmanager
def subject(command: Command, template: str, server: Api) -> Iterator[Subject]:
    """`template` names a file in `templates`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "out").mkdir()
        shutil.copytree(TEMPLATES, folder, dirs_exist_ok=True)
        argv = command(folder / template)
        watched = os.open(folder / "out", os.O_RDONLY)
        fcntl.fcntl(watched, fcntl.F_NOTIFY, fcntl.DN_RENAME | fcntl.DN_MULTISHOT)
        began = time.monotonic()
        try:
            with started(argv, {"CONSUL_HTTP_ADDR": server.address}) as process:
                yield Subject(process, folder / "out" / "file", began)
        finally:
            os.close(watched)
