"""The viewer answers only the user who started it."""

import os
import socket
import sys

import httpx2
import pytest

from braincad.web import listening


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells who owns a socket.")
def test_the_owner_of_a_connection_is_found():
    with (
        listening.listen(0) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        ports = client.getsockname()[1], listener.getsockname()[1]
        assert listening.connection_owners(*ports) == {os.getuid()}


@pytest.mark.skipif(os.name != "posix", reason="Windows has no user ids.")
def test_another_user_is_refused_and_the_viewer_goes_on(served, monkeypatch):
    address = served() + "api/session"
    monkeypatch.setattr(listening, "connection_owners", lambda *_: {os.getuid() + 1})
    with pytest.raises(httpx2.TransportError):
        httpx2.get(address, trust_env=False, timeout=60)
    for owners in ({os.getuid()}, set()):  # The second is a system that does not tell.
        monkeypatch.setattr(listening, "connection_owners", lambda *_, found=owners: found)
        assert httpx2.get(address, trust_env=False, timeout=60).json()["scans"] == []
