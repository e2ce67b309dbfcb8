"""Choose the network interface over which gloo reaches the other hosts.

Left alone, gloo listens at the address that the host's name resolves to. Debian and Ubuntu resolve that name to
loopback, where no other host can connect. The interface that routes to `MASTER_ADDR` has already carried the
rendezvous, so it is a safer choice. NCCL does not go by the host's name, and keeps its own choice.
"""

import socket
from collections.abc import Sequence
from ipaddress import ip_address

import psutil

_ANY_PORT = 9


def address_toward(host: str) -> str | None:
    """Return this machine's address on the route to `host`, or None if that route is loopback or there is none."""
    try:
        candidates = socket.getaddrinfo(host, _ANY_PORT, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        return None
    for family, kind, _, _, destination in candidates:
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(destination)  # for UDP this looks up the route, and sends nothing
                mine = probe.getsockname()[0]
        except OSError:
            continue
        return None if ip_address(mine).is_loopback else mine
    return None


def interface(addresses: Sequence[str | None], rank: int) -> str | None:
    """Return the interface that this rank should use, or None if all ranks reach the master over loopback.

    `addresses` holds each rank's `address_toward` the master. The master's own host may reach it over loopback, and
    then takes the route to another rank.
    """
    other = next(filter(None, addresses), None)
    mine = addresses[rank] or (other and address_toward(other))
    for name, found in psutil.net_if_addrs().items():
        if any(entry.address.partition("%")[0] == mine for entry in found):
            return name
    return None
