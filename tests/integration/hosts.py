"""Several hosts on one machine: network namespaces that reach each other over a bridge, and nothing else."""

import os
import secrets
import subprocess
from dataclasses import dataclass


def ip(*arguments):
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, f"ip {' '.join(arguments)}: {done.stderr}. Network namespaces need root."


@dataclass
class Host:
    namespace: str
    address: str

    def command(self, *command):
        """`ip` becomes the command, so the process is the command's own."""
        return ["ip", "netns", "exec", self.namespace, *map(str, command)]

    def unplug(self):
        """Its peers are told nothing, as when a machine loses power."""
        ip("-n", self.namespace, "link", "set", "eth0", "down")


class Network:
    """`made` removes it. The bridge has a namespace of its own too, so the machine's network is never touched."""

    def __init__(self, made):
        self._made, self._prefix, self._hosts = made, f"ragtrace-{os.getpid()}-{secrets.token_hex(3)}", 0
        self._switch = self._namespace("switch")
        ip("-n", self._switch, "link", "add", "lan", "type", "bridge")
        ip("-n", self._switch, "link", "set", "lan", "up")

    def host(self):
        self._hosts += 1
        port = f"port{self._hosts}"
        host = Host(self._namespace(self._hosts), f"192.0.2.{self._hosts}")
        ip("-n", self._switch, "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", host.namespace)
        ip("-n", self._switch, "link", "set", port, "master", "lan", "up")
        ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            ip("-n", host.namespace, "link", "set", link, "up")
        return host

    def _namespace(self, name):
        ip("netns", "add", namespace := f"{self._prefix}-{name}")
        self._made.callback(ip, "netns", "delete", namespace)
        return namespace
