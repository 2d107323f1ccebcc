"""Direct sockets between the workers of a job that is all on one machine.

gloo hands each message to threads of its own, which wait for a core when the workers have them all.
Here the caller's thread moves the bytes.
"""

from __future__ import annotations

import os
import secrets
import select
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TypeAlias, final

from effects.workers import Team
from interpreters.runtime.memory import Bytes

Share: TypeAlias = Callable[[bytes], Sequence[bytes]]

_RANK = struct.Struct("<I")
_CREDENTIALS = struct.Struct("iII")  # process, user and group


@final
class Neighbours:
    """Its methods raise `OSError` if a worker has ended or does not answer in time."""

    def __init__(
        self, rank: int, links: Mapping[int, socket.socket], timeout_seconds: float
    ) -> None:
        self._rank = rank
        self._links = links
        self._timeout_ms = min(1000 * timeout_seconds, (1 << 31) - 1)
        for link in links.values():
            link.setblocking(False)

    def all_to_all(self, received: Bytes, sent: Bytes) -> None:
        """Both have a row for each worker. Sends and receipts take turns, so none can block."""
        received[self._rank] = sent[self._rank]
        left = {
            (rank, event): rows[rank].data
            for rank in self._links
            for event, rows in ((select.POLLOUT, sent), (select.POLLIN, received))
        }
        while left:
            before = sum(map(len, left.values()))
            left = {key: rest for key, data in left.items() if (rest := self._moved(*key, data))}
            if sum(map(len, left.values())) == before:
                self._wait(list(left))

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    def _moved(self, rank: int, event: int, data: memoryview) -> memoryview:
        """What remains after as much as can go without waiting."""
        link = self._links[rank]
        try:
            if event == select.POLLOUT:
                return data[link.send(data, socket.MSG_NOSIGNAL) :]
            if count := link.recv_into(data):
                return data[count:]
        except BlockingIOError:
            return data
        except ConnectionError:
            pass
        raise ConnectionError(f"worker {rank} closed its connection")

    def _wait(self, wanted: Sequence[tuple[int, int]]) -> None:
        waiting = select.poll()
        for rank in dict(wanted):
            waiting.register(self._links[rank], sum(e for other, e in wanted if other == rank))
        if not waiting.poll(self._timeout_ms):
            raise TimeoutError(f"worker {wanted[0][0]} was silent")


def neighbours_of(team: Team, share: Share, timeout_seconds: float) -> Neighbours | None:
    """None, for every worker, unless each can reach all the others."""
    with ExitStack() as closing, _new_socket(timeout_seconds) as listener:
        # A name that begins with a zero is no file, and goes when its socket does.
        listener.bind(f"\0spectralmc-{secrets.token_hex(16)}")
        listener.listen(team.size)
        names, links = share(listener.getsockname()), {}
        for rank in range(team.rank):
            link = closing.enter_context(_new_socket(timeout_seconds))
            if link.connect_ex(names[rank]) == 0 and _is_our_own(link):
                link.sendall(_RANK.pack(team.rank))
                links[rank] = link
        if not all(share(b"reached" * (len(links) == team.rank))):
            return None
        while len(links) < team.size - 1:
            link = closing.enter_context(listener.accept()[0])
            if _is_our_own(link):
                links[_RANK.unpack(link.recv(_RANK.size))[0]] = link
        closing.pop_all()
        return Neighbours(team.rank, links, timeout_seconds)


def _new_socket(timeout_seconds: float) -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    made.settimeout(timeout_seconds)
    return made


def _is_our_own(link: socket.socket) -> bool:
    """Any user of the machine can see the names, and connect."""
    found = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(found)[1] == os.geteuid())
