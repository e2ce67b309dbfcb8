"""Two hosts, each a network namespace, through `deepspeed --hostfile`.

Both have this machine's name, which resolves to no address of their link, and nobody names that link's interface.
"""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
import yaml
from jobs import train
from support import ON_CPU, ROOT, execute, metrics, needs, snapshot, wait_for, wait_for_step

pytestmark = [needs("ip", "pdsh", "ssh", "sshd"), pytest.mark.slow]
ADDRESSES = ("10.77.0.1", "10.77.0.2")
KEY = "dummy-key-of-the-test"
# This stands in for launch/train.py, and checks that a rank has what `--venv_script` exports.
TRAIN_WITH_KEY = f"""
import os, sys
from polyhead.launch.cli import main
assert os.environ["WANDB_API_KEY"] == os.environ["AWS_SECRET_ACCESS_KEY"] == {KEY!r}
sys.exit(main(["train", *sys.argv[1:]]))
"""


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def on(host, *command):
    return ["ip", "netns", "exec", host, *map(str, command)]


def processes(host):
    return [int(pid) for pid in execute("ip", "netns", "pids", host).stdout.split()]


@pytest.fixture
def hosts(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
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
    (folder / "env").write_text("".join(f"{name}={value}\n" for name, value in ON_CPU.items()))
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
                env={**os.environ, **ON_CPU},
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
    ssh, name = serve_ssh(hosts, tmp_path), "{a,b} <bt> $HOME; 100%n"
    refused = execute(*on(hosts[0], *launcher, "--no_ssh_check", *script, budget, "wandb.name=a$b"), env=ssh)
    assert refused.returncode == 2 and refused.stderr.count("turned wandb.name=a$b into wandb.name=a.") == 1

    (tmp_path / "overrides").write_text("\n".join([*script[1:], budget, f"wandb.name={name}"]))
    (tmp_path / "keys.sh").write_text(f"export WANDB_API_KEY={KEY} AWS_SECRET_ACCESS_KEY={KEY}\n")
    (tmp_path / "with_key.py").write_text(TRAIN_WITH_KEY)
    options = ["--no_ssh_check", f"--venv_script={tmp_path / 'keys.sh'}"]
    done = execute(*on(hosts[0], *launcher, *options, tmp_path / "with_key.py", f"@{tmp_path}/overrides"), env=ssh)
    assert done.returncode == 0 and "resuming" in done.stderr and "second shell" not in done.stderr, done.stderr
    assert yaml.safe_load((tmp_path / "two/config.yaml").read_text())["wandb"]["name"] == name
    assert KEY not in done.stdout + done.stderr + str(snapshot(tmp_path / "two"))
    assert train(1, *settings, budget, f"run.dir={tmp_path / 'one'}").statuses == [0]
    assert metrics(tmp_path / "two", "train/loss") == pytest.approx(metrics(tmp_path / "one", "train/loss"), rel=1e-4)


# The ranks only connect. Rank 0 finds the master at loopback, as it does where that is its own host's name.
CONNECT = """
from polyhead.train.distributed import ranks
ranks._CONNECT_SECONDS = 15
joined = ranks.Ranks()
print(joined.all_gather_object(joined.rank))
joined.close()
"""


def connect(hosts, *own_env):
    jobs = []
    for rank, (host, master) in enumerate(zip(hosts, ("127.0.1.1", ADDRESSES[0]), strict=True)):
        env = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": master, "MASTER_PORT": "29500", **own_env[rank]}
        command, pipes = on(host, sys.executable, "-c", CONNECT), dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        jobs.append(subprocess.Popen(command, env=os.environ | ON_CPU | env, text=True, **pipes))
    return [(*job.communicate(timeout=240), job.returncode) for job in jobs]


def test_a_master_whose_name_is_loopback_on_its_own_host_is_reached(hosts):
    assert [(printed, status) for printed, _, status in connect(hosts, {}, {})] == [("[0, 1]\n", 0)] * 2


def test_hosts_that_cannot_connect_both_end_with_a_message(hosts):
    outcomes = connect(hosts, *[{"GLOO_SOCKET_IFNAME": "lo"}] * 2)
    errors = "".join(error for _, error, _ in outcomes)
    assert [status for *_, status in outcomes] == [1, 1] and "Traceback" not in errors
    assert "cannot connect to the other ranks over lo" in errors and "Set GLOO_SOCKET_IFNAME" in errors
