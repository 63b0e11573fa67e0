"""Small jobs, with the same command line through becalm and through the program that it replaces."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import rig
from scenarios import Figures, holds, put

RUNS = 15
QUIET = ["-log-level", "err"]
PROXY = """{{ range services }}backend {{ .Name }}
{{ range service .Name }}  server {{ .ID }} {{ .Address }}:{{ .Port }} weight {{ keyOrDefault "weight" "1" }}
{{ end }}{{ end }}"""
SETTINGS = '{{ tree "app" | explode | toJSONPretty }}'

# The start of a command line, for becalm and for its peer.
Pair = tuple[list[str], list[str]]


def run_once(argv: list[str], files: dict[str, str], env: dict[str, str]) -> tuple[float, str]:
    """The time from start to exit, and what the file `out` then holds."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        env = {"PATH": os.environ["PATH"], "HOME": folder, **env}
        began = time.monotonic()
        subprocess.run(argv, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return (time.monotonic() - began) * 1000, Path(folder, "out").read_text()


def race(pair: Pair, args: list[str], files: dict[str, str], env: dict[str, str]) -> list[float]:
    """The two take turns, so that both meet the same noise."""
    turns = [[run_once([*program, *args], files, env) for program in pair] for _ in range(RUNS)]
    if len({text for turn in turns for _, text in turn}) != 1:
        raise SystemExit(f"the results differ for {args}")
    return [statistics.median(turn[side][0] for turn in turns) for side in range(2)]


def template_jobs(pair: Pair) -> Iterator[tuple[str, list[float]]]:
    with rig.consul(capped=True) as consul:
        consul.fill(8)
        for number in range(300):
            put(consul, f"app/part{number % 7}/key{number}", f"value {number}")
        jobs = {
            "One key": '{{ key "app/part0/key0" }}',
            "A proxy's config for 8 services": PROXY,
            "300 keys as JSON": SETTINGS,
        }
        args = [*QUIET, "-once", "-template", "in:out"]
        for name, text in jobs.items():
            yield name, race(pair, args, {"in": text}, {"CONSUL_HTTP_ADDR": consul.address})


def variable_jobs(pair: Pair) -> Iterator[tuple[str, list[float]]]:
    with rig.consul(capped=True) as consul:
        for number in range(40):
            put(consul, f"app/SETTING_{number}", f"value {number}")
        args = [*QUIET, "-once", "-prefix", "app", "env | grep ^SETTING | sort >out"]
        yield "40 keys for a command", race(pair, args, {}, {"CONSUL_HTTP_ADDR": consul.address})


def agent_jobs(pair: Pair, vault: rig.Api) -> Iterator[tuple[str, list[float]]]:
    env = {"VAULT_ADDR": f"http://{vault.address}"}
    store = [rig.program("vault"), "kv", "put", "secret/app", "password=word"]
    subprocess.run(store, env={**os.environ, **env, "VAULT_TOKEN": "root"}, check=True, stdout=subprocess.DEVNULL)
    settings = {
        "exit_after_auth": True,
        "auto_auth": {"method": [{"type": "token_file", "config": {"token_file_path": "token"}}]},
        "template": [{"contents": '{{ (secret "secret/app").Data.data.password }}', "destination": "out"}],
    }
    files = {"agent.json": json.dumps(settings), "token": "root"}
    yield "A login and one secret", race(pair, ["-config", "agent.json"], files, env)


def pins(binary: Path) -> Figures:
    """From the start of the operator's command until the file has followed."""
    with rig.consul(capped=True) as consul, tempfile.TemporaryDirectory() as folder:
        control = ["--control", f"{folder}/socket"]

        def timed(*words: str, then: Callable[[str], bool]) -> float:
            time.sleep(0.4)
            began = time.monotonic()
            client = subprocess.Popen([binary, *words, *control], stdout=subprocess.DEVNULL)
            followed = subject.until(then)
            if client.wait() != 0:
                raise SystemExit(f"becalm {words[0]} failed")
            return (followed - began) * 1000

        put(consul, "one", "good")
        command = rig.becalm(binary, "--settle", "0", "--state-dir", f"{folder}/state", *control)
        with rig.subject(command, "one-key.ctmpl", consul) as subject:
            subject.until(lambda text: holds("<good>", text))
            put(consul, "one", "bad")
            subject.until(lambda text: holds("<bad>", text))
            delays = []
            for _ in range(RUNS):
                delays.append(timed("pin", "one", then=lambda text: holds("<good>", text)))
                timed("unpin", then=lambda text: holds("<bad>", text))
        return {"`becalm pin` to file, median ms": statistics.median(delays)}
