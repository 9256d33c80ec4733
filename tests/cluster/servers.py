"""Real Ray, Slurm and S3 servers, on loopback."""

import contextlib
import getpass
import os
import secrets
import select
import socket
import socketserver
import sysconfig
import tempfile
import threading
import venv
from pathlib import Path

from .harness import DEADLINE, wait_for

# `ray start` adds no node to a cluster that listens on loopback.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

head, folder, cpus, gpus = sys.argv[1:]
node = Node(
    RayParams(gcs_address=head, temp_dir=folder, num_cpus=int(cpus), num_gpus=int(gpus), object_store_memory=2**27)
)
print("joined", node.node_id, flush=True)
signal.pause()
"""
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=3600
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2 RealMemory=16000
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 RealMemory=16000
PartitionName=other Nodes=one Default=YES
PartitionName=sweeps Nodes=one,two
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def python_without_the_package(folder):
    """An interpreter with every library of this one, except gcs-ray."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "gcs_" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python3"


class RayCluster:
    """A head with the Jobs API and no CPUs. No node has gcs-ray installed."""

    def __init__(self, shell, folder):
        self._folder, self._python = folder, python_without_the_package(shell.folder / "bare")
        self._shell, self._path = shell, f"{self._python.parent}:{os.defpath}"
        assert "No module named" in shell.start(self._python, "-c", "import gcs_ray").ends_with(1).log
        port, dashboard, client, agent = free_ports(4)
        self.address, self.url = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        self.client = f"ray://127.0.0.1:{client}"
        options = f"""
            --head --block --num-cpus=0 --num-gpus=0 --object-store-memory={2**27} --port={port}
            --dashboard-host=127.0.0.1 --dashboard-port={dashboard} --dashboard-agent-listen-port={agent}
            --ray-client-server-port={client} --min-worker-port=0 --max-worker-port=0 --temp-dir={folder}
        """
        head = shell.start(self._python, "-m", "ray.scripts.scripts", "start", *options.split(), PATH=self._path)
        wait_for((folder / "ray_current_cluster").exists, "Ray's head", head)

    def add_node(self, cpus=1, gpus=0):
        # Nodes that share a folder unpack a job's files over each other's.
        folder = tempfile.mkdtemp(dir=self._folder, prefix="")
        env = {"PATH": self._path, "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}
        node = self._shell.start(self._python, "-c", NODE, self.address, folder, cpus, gpus, **env)
        wait_for(lambda: "joined" in node.out, "a node to join", node)
        return node

    def remove(self, node):
        """On SIGTERM a node tells the head that it is leaving, so the next test does not count on it."""
        node.process.terminate()
        node.process.wait(DEADLINE)


def start_slurm(shell, folder):
    """Two nodes of two CPUs. Returns the environment that finds them."""
    (key := folder / "munge.key").write_bytes(secrets.token_bytes(128))
    key.chmod(0o600)
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    munge = shell.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    wait_for((folder / "munge.socket").exists, "munge", munge)
    host = socket.gethostname().partition(".")[0]
    settings = SLURM_CONF.format(host=host, ports=free_ports(3), user=getpass.getuser(), folder=folder)
    (folder / "slurm.conf").write_text(settings)
    env = {"SLURM_CONF": str(folder / "slurm.conf")}
    controller = shell.start("slurmctld", "-D", **env)
    for name in ("one", "two"):
        (folder / name).mkdir()
        shell.start("slurmd", "-D", "-N", name, **env)
    idle = "sinfo", "--noheader", "--partition=sweeps", "--states=idle", "--format=%D"
    wait_for(lambda: shell.run(*idle, **env).strip() == "2", "Slurm's nodes", controller)
    return env


def start_s3(shell):
    """SeaweedFS, which takes its one pair of keys from the environment. Returns its address."""
    parts = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    options = """
        -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.telemetry.url= -dir=. -s3
        -s3.port.iceberg=0 -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0 -master.raftHashicorp
    """
    server = shell.start("weed", "server", *options.split(), *(f"-{part}={port}" for part, port in ports.items()))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

    wait_for(listening, "the S3 server", server)
    return f"127.0.0.1:{ports['s3.port']}"


class Relay:
    """Passes connections on to a server's `address`, and drops them while it is not up."""

    def __init__(self, address):
        self.is_up, relay, (host, port) = True, self, address.split(":")

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError), socket.create_connection((host, int(port))) as server:
                    other = {self.request: server, server: self.request}
                    while True:
                        sender = select.select(list(other), [], [])[0][0]
                        if not (relay.is_up and (data := sender.recv(2**16))):
                            return
                        other[sender].sendall(data)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads, self.port = True, self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Proxy:
    """Notes the first line of each request that it is asked to pass on, and passes on none."""

    def __init__(self):
        self.requests = requests = []

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                requests.append(self.rfile.readline())

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads, url = True, f"http://127.0.0.1:{self._server.server_address[1]}"
        names = "http_proxy", "https_proxy", "all_proxy", "grpc_proxy"
        self.env = dict.fromkeys([*names, *map(str.upper, names)], url)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
