"""The simulator's end of the socket. `sdk/src/message.cc` is the other."""

import json
import os
import select
import socket
import struct
from typing import Any

from xpusim.numerics.arrays import Array

PROTOCOL = 1
_REPLY = struct.Struct("qQ")
# The value of a reply that asks for the program's bytes, or that is followed by ours.
_WITH_BYTES = 1
_POLLS = 30
_decode = json.JSONDecoder().raw_decode


class ProgramEnded(Exception):
    """The program's end of the socket has closed."""


class Channel:
    """Requests come as lines of JSON, and each gets a status and a value in reply."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._reader = open(connection.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._following: Array | None = None
        waiting = select.poll()
        waiting.register(connection, select.POLLIN)
        self._poll = waiting.poll

    def request(self) -> list[Any]:
        # Waking from sleep takes longer than most programs do between two calls.
        for _ in range(_POLLS):
            if self._poll(0):
                break
            os.sched_yield()
        try:
            line = self._reader.readline()
        except ConnectionError:
            raise ProgramEnded from None
        if not line.endswith(b"\n"):
            raise ProgramEnded
        request: list[Any] = _decode(line.decode(errors="surrogateescape"))[0]
        return request

    def reply(self, status: int, value: int) -> None:
        following, self._following = self._following, None
        try:
            if following is None or status:
                self._socket.sendall(_REPLY.pack(status, value))
            else:
                self._socket.sendall(_REPLY.pack(0, _WITH_BYTES))
                self._socket.sendall(following.view("u1").data)
        except ConnectionError:
            raise ProgramEnded from None

    def receive(self, into: Array) -> None:
        """Fill a flat array with the bytes that the present request offers."""
        self.reply(0, _WITH_BYTES)
        if self._reader.readinto(into.view("u1").data) < into.nbytes:
            raise ProgramEnded

    def attach(self, array: Array) -> None:
        """Send a flat array's bytes with the reply to the present request."""
        self._following = array
