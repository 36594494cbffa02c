"""Whether real time flakes: `python -m tests.streaks FOLDER` certifies two correct implementations again and again.

The reference and the JavaScript implementation each take both routes over real sockets, with the commands that a user
would type. Many runs share the machine, so each has the others as its load. FOLDER gets each run's output and report.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import NamedTuple

import click

from tests.live.helpers import SNAPFEED

NODE_PROGRAMS = Path(__file__).parents[1] / "conformance" / "javascript" / "node"
IMPLEMENTATIONS = ("reference", "javascript")
FIRST_PORT = 15_000
"""Below the ports that the kernel gives to connections."""
PORTS_FOR_A_RUN = 5

_TOKEN = ["--token-file", "{token_file}"]
_AUTHORITY = ["--ca", "{ca}"]
HANDLER_OPTIONS = {"udp": [], "tcp": _TOKEN, "ws": _TOKEN, "tls": _TOKEN + _AUTHORITY, "wss": _TOKEN + _AUTHORITY}


class Attempt(NamedTuple):
    streak: str
    name: str
    arguments: list


def handler_attempt(implementation, number):
    """The runs of a streak take the transports in turn."""
    transports = list(HANDLER_OPTIONS)
    transport = transports[number % len(transports)]
    if implementation == "reference":
        program = [*SNAPFEED, "watch", "--format", "jsonl"]
    else:
        program = ["node", str(NODE_PROGRAMS / "handle.mjs")]
    command = " ".join([shlex.join(program), *HANDLER_OPTIONS[transport], "{url}", "{names}"])
    streak = f"handler-{implementation}"
    return Attempt(streak, f"{streak}-{number}-{transport}", ["test", "--handler", command, "--transport", transport])


def driven_attempt(implementation, number):
    place = number * len(IMPLEMENTATIONS) + IMPLEMENTATIONS.index(implementation)
    port = FIRST_PORT + place * PORTS_FOR_A_RUN
    tcp = f"tcp://127.0.0.1:{port}"
    websocket = f"ws://127.0.0.1:{port + 1}"
    udp = f"udp://127.0.0.1:{port + 2}?b=127.0.0.1:{port + 3}&repair=127.0.0.1:{port + 4}"
    if implementation == "reference":
        urls = [tcp, websocket, udp]
        program = [*SNAPFEED, "serve", "-", "--listen", tcp, "--listen", websocket, "--send", udp]
    else:
        urls = [tcp, udp]
        program = ["node", str(NODE_PROGRAMS / "publish.mjs"), *urls]
    streak = f"driven-{implementation}"
    return Attempt(streak, f"{streak}-{number}", ["probe", *urls, "--drive", shlex.join(program)])


def certify(attempt, folder):
    """Run one attempt, print how it ended, and return whether it passed."""
    home = folder / attempt.name
    home.mkdir(parents=True)
    started = time.monotonic()
    command = [*SNAPFEED, *attempt.arguments, "--json", "report.json"]
    with (home / "output.txt").open("w") as output:
        # Each run has a session of its own, as it would in a terminal, since Linux shares time out by session.
        done = subprocess.run(command, cwd=home, stdout=output, stderr=output, check=False, start_new_session=True)
    seconds = time.monotonic() - started
    load, _, _ = os.getloadavg()
    click.echo(f"{attempt.name:28} status {done.returncode}  {seconds:4.0f} s  load {load:4.1f}  {_cases(home)}")
    return done.returncode == 0


def _cases(home):
    report = home / "report.json"
    if not report.exists():
        return "no report"
    results = Counter(case["result"] for case in json.loads(report.read_text())["cases"])
    return ", ".join(f"{count} {result}" for result, count in results.most_common())


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--runs", default=20, help="Runs of each implementation on each route.")
@click.option("--driven-jobs", default=6, help="Runs of `probe --drive` side by side. 0 leaves the route out.")
@click.option("--handler-jobs", default=2, help="Runs of `test --handler` side by side. 0 leaves the route out.")
def main(folder, runs, driven_jobs, handler_jobs):
    streak_of = {}
    with ExitStack() as pools:
        for attempt_of, jobs in [(driven_attempt, driven_jobs), (handler_attempt, handler_jobs)]:
            if not jobs:
                continue
            pool = pools.enter_context(ThreadPoolExecutor(jobs))
            for number, implementation in product(range(runs), IMPLEMENTATIONS):
                attempt = attempt_of(implementation, number)
                streak_of[pool.submit(certify, attempt, folder)] = attempt.streak
        passes = Counter()
        for finished in as_completed(streak_of):
            passes[streak_of[finished]] += finished.result()
    for streak, count in sorted(passes.items()):
        click.echo(f"{streak}: {count} of {runs} passed")
    sys.exit(0 if passes.total() == len(streak_of) else 1)


if __name__ == "__main__":
    main()
