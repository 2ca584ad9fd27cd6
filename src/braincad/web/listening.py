"""The viewer's socket, which other computers cannot reach, and on Linux other users cannot use."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from braincad.errors import InputError
from braincad.runtime.progress import say

HOST = "127.0.0.1"
_DEFAULT_PORT = 8642
_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))  # Only Linux has them.
_ROOT = 0  # It can read the scans anyway, and WSL relays a Windows browser in its name.


class _Listener(socket.socket):
    """A socket that hangs up on other users, who may well share a server that holds scans."""

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        owners = connection_owners(address[1], self.getsockname()[1])
        if owners and (strangers := owners - {_ROOT, os.getuid()}):
            connection.close()
            say(
                f"Refused a connection from user {min(strangers)}. Run the browser, or the SSH "
                "tunnel, as the user who started the viewer."
            )
            raise ConnectionAbortedError  # The event loop then waits for the next.
        return connection, address


def listen(port: int | None) -> socket.socket:
    """Open a socket on `port`, or for None on the default port or else any free one."""
    if port is None:
        with suppress(InputError):
            return listen(_DEFAULT_PORT)
    try:
        listener = _Listener(fileno=socket.create_server((HOST, port or 0)).detach())
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port, or give none."
        ) from error
    # Otherwise a short response may wait 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def connection_owners(from_port: int, to_port: int) -> set[int]:
    """Find the ids of the users who have a socket between two ports, if the system tells."""
    owners = set()
    for table in _SOCKET_TABLES:
        with suppress(OSError):
            for _, local, remote, *fields in map(str.split, table.read_text().splitlines()):
                if local.endswith(f":{from_port:04X}") and remote.endswith(f":{to_port:04X}"):
                    owners.add(int(fields[4]))
    return owners
