"""Measure the figures of docs/server.md: sentences a second by the number of clients, and a long overload.

`--libretranslate PROGRAM` names LibreTranslate's command in an environment of its own. It then serves the same model,
exported as an Argos package. The clients share the machine with the server.
"""

import argparse
import asyncio
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import aiohttp
import psutil
import requests

from polyhead.data_pipeline.readers.text import read_lines
from polyhead.launch import cli
from polyhead.train import Translator


@contextmanager
def serving(command: list[str], env: dict[str, str]) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, url = [*command, "--host", "127.0.0.1", "--port", str(port)], f"http://127.0.0.1:{port}"
    with subprocess.Popen(
        command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with suppress(requests.ConnectionError):
                    requests.post(
                        f"{url}/translate", {"q": "A dog.", "source": "en", "target": "de"}
                    ).raise_for_status()
                    break
                time.sleep(0.2)
            yield url, psutil.Process(server.pid)
        finally:
            server.terminate()


async def load(url: str, texts: Iterator[str], clients: int, seconds: float) -> tuple[float, float, Counter[object]]:
    """Return the sentences a second, the median seconds of an answer, and how often each outcome came."""
    outcomes, times, start = Counter[object](), [], time.perf_counter()

    async def client(session: aiohttp.ClientSession) -> None:
        while (sent := time.perf_counter()) < start + seconds:
            try:
                asked = {"q": next(texts), "source": "en", "target": "de"}
                async with session.post(f"{url}/translate", json=asked) as answer:
                    outcome: object = answer.status if answer.status != 200 else bool(await answer.json()) and 200
            except aiohttp.ClientError as error:
                outcome = type(error).__name__
            outcomes[outcome] += 1
            if outcome == 200:
                times.append(time.perf_counter() - sent)
            else:
                await asyncio.sleep(1)  # as Retry-After asks

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return len(times) / (time.perf_counter() - start), statistics.median(times), outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", help="from English to German")
    parser.add_argument("source", type=Path, help="its lines are sent in turn, one in a request")
    parser.add_argument("--libretranslate", metavar="PROGRAM")
    parser.add_argument("--seconds", type=float, default=10, help="for each number of clients")
    parser.add_argument("--overload", type=int, default=0, metavar="MINUTES", help="of 256 clients")
    options = parser.parse_args()
    lines = list(read_lines(options.source))
    texts, ours = cycle(lines), [sys.executable, "-m", "polyhead.launch", "serve", options.model, "--fastest"]
    if options.overload:
        with serving(ours, {}) as (url, server):
            for minute in range(1, options.overload + 1):
                outcomes = asyncio.run(load(url, texts, 256, 60))[2]
                print(f"minute {minute}: {dict(outcomes)}, {server.memory_info().rss / 1e6:.0f} MB", flush=True)
        return
    translator = Translator.load(options.model, engine="ctranslate2", precision="int8")
    translator.translate(lines[:50])
    start = time.perf_counter()
    print(f"offline: {len(translator.translate(lines[:4000])) / (time.perf_counter() - start):.0f} sentences a second")
    with tempfile.TemporaryDirectory() as home:
        servers: dict[str, tuple[list[str], dict[str, str]]] = {"Polyhead": (ours, {})}
        if options.libretranslate:
            cli.main(["export", options.model, "--format=argos", "--precision=int8", "-o", f"{home}/a.argosmodel"])
            # With fewer than two packages it would download more, so it gets a copy that claims another target.
            zipfile.ZipFile(f"{home}/a.argosmodel").extractall(packages := Path(home, "argos-translate/packages"))
            record = Path(shutil.copytree(next(packages.iterdir()), packages / "copy"), "metadata.json")
            record.write_text(record.read_text().replace('"de"', '"fr"'))
            cores = str(len(os.sched_getaffinity(0)))
            env = {"HOME": home, "XDG_DATA_HOME": home, "ARGOS_INTER_THREADS": cores, "ARGOS_INTRA_THREADS": "1"}
            servers["LibreTranslate"] = [options.libretranslate, "--threads", "4"], env
        for name, (command, env) in servers.items():
            with serving(command, env) as (url, _):
                for clients in (1, 8, 64):
                    rate, latency, outcomes = asyncio.run(load(url, texts, clients, options.seconds))
                    print(f"{name}, {clients} clients: {rate:.0f} a second, {latency * 1e3:.0f} ms, {dict(outcomes)}")


if __name__ == "__main__":
    main()
