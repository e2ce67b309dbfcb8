"""Two hosts, each a network namespace, through `deepspeed --hostfile`."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from jobs import train
from support import ON_CPU, ROOT, execute, metrics, needs, wait_for, wait_for_step

pytestmark = needs("ip", "pdsh", "ssh", "sshd")
ADDRESSES = ("10.77.0.1", "10.77.0.2")
ENV = {**ON_CPU, "GLOO_SOCKET_IFNAME": "eth0"}


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def on(host, *command):
    return ["ip", "netns", "exec", host, *map(str, command)]


def processes(host):
    return [int(pid) for pid in execute("ip", "netns", "pids", host).stdout.split()]


@pytest.fixture
def hosts():
    names = [f"polyhead-{os.getpid()}-{number}" for number in (1, 2)]
    with ExitStack() as cleanup:
        for name in names:
            if (made := execute("ip", "netns", "add", name)).returncode:
                pytest.skip(f"this machine allows no network namespaces: {made.stderr.strip()}")
            cleanup.callback(ip, "netns", "delete", name)
            cleanup.callback(lambda name=name: [psutil.Process(pid).kill() for pid in processes(name)])
        ip("link", "add", "eth0", "netns", names[0], "type", "veth", "peer", "name", "eth0", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", name, "link", "set", link, "up")
        yield names


def serve_ssh(hosts, folder):
    """A server on each host, with a key made for this test. Returns the environment that makes pdsh use it."""
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    os.makedirs("/run/sshd", exist_ok=True)
    server = [f"-oHostKey={key}", f"-oAuthorizedKeysFile={key}.pub", "-oStrictModes=no", "-oPidFile=none"]
    for host in hosts:
        subprocess.run(on(host, execute("which", "sshd").stdout.strip(), "-f", os.devnull, *server), check=True)
    client = ["-F", os.devnull, "-i", key, "-oIdentitiesOnly=yes", "-oStrictHostKeyChecking=no", "-oBatchMode=yes"]
    client.append(f"-oUserKnownHostsFile={folder / 'known'}")
    (folder / "env").write_text("".join(f"{name}={value}\n" for name, value in ENV.items()))
    return {"PDSH_SSH_ARGS_APPEND": shlex.join(map(str, client)), "DS_ENV_FILE": str(folder / "env")}


def test_a_cut_link_ends_both_hosts_and_the_run_resumes_over_ssh(toy, hosts, tmp_path):
    (tmp_path / "hostfile").write_text("".join(f"{address} slots=1\n" for address in ADDRESSES))
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner", f"--hostfile={tmp_path / 'hostfile'}"]
    launcher.append(f"--master_addr={ADDRESSES[0]}")
    settings = [*toy, "model.dropout=0", "checkpoint.every_steps=5", "decode.beam=1"]
    script = [ROOT / "launch/train.py", *settings, f"run.dir={tmp_path / 'two'}"]

    logs = [tmp_path / f"{host}.log" for host in hosts]
    with ExitStack() as files:
        jobs = [
            subprocess.Popen(
                on(host, *launcher, "--no_ssh", f"--node_rank={node}", *script)
                + ["train.max_steps=100000", "run.hang_seconds=6"],
                env={**os.environ, **ENV},
                stdout=subprocess.DEVNULL,
                stderr=files.enter_context(log.open("w")),
            )
            for node, (host, log) in enumerate(zip(hosts, logs, strict=True))
        ]
    wait_for_step(tmp_path / "two", 12)
    ip("-n", hosts[1], "link", "set", "eth0", "down")
    assert [job.wait(120) for job in jobs] == [1, 1]
    assert "error: rank 1 on" in logs[0].read_text() and "error: rank 0 on" in logs[1].read_text()
    wait_for(lambda: not processes(hosts[0]) + processes(hosts[1]))

    ip("-n", hosts[1], "link", "set", "eth0", "up")
    budget = f"train.max_steps={metrics(tmp_path / 'two', 'step')[-1] + 5}"
    done = execute(*on(hosts[0], *launcher, "--no_ssh_check", *script, budget), env=serve_ssh(hosts, tmp_path))
    assert done.returncode == 0 and "resuming" in done.stderr, done.stderr
    assert train(1, *settings, budget, f"run.dir={tmp_path / 'one'}").statuses == [0]
    assert metrics(tmp_path / "two", "train/loss") == pytest.approx(metrics(tmp_path / "one", "train/loss"), rel=1e-4)
