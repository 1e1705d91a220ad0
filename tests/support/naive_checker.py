"""The rules of docs/checks.md and docs/streams.md, byte by byte. It shares no product code.

Order is an explicit graph, searched afresh for every access. Each step returns its findings as a
set of (kind, buffer name).
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations, product

import numpy as np

HOST = "host"
AFTER = {"free": "use-after-free", "guard": "use-after-guard", "move": "stale-pointer"}


@dataclass(eq=False)
class Block:
    """`kind` is tensor, raw, scratch or host. `types` has an entry for each byte written."""

    name: str
    kind: str
    nbytes: int
    arena: str | None = None
    base: int = 0
    ended_by: str | None = None
    misfreed: bool = False
    types: dict = field(default_factory=dict)
    writers: set = field(default_factory=set)


class Use:
    """An operand: `mode` is reads, writes or updates; `start` is in bytes, strides in elements."""

    def __init__(self, block, mode, dtype, start, shape, strides):
        self.block, self.dtype, self.start = block, dtype, start
        self.reads, self.writes = mode != "writes", mode != "reads"
        self.itemsize = size = np.dtype(dtype).itemsize
        steps = [range(count) for count in shape]
        firsts = [start + size * int(np.dot(index, strides)) for index in product(*steps)]
        self.elements = [range(first, first + size) for first in firsts]
        self.bytes = {byte for element in self.elements for byte in element}
        self.inside = {byte for byte in self.bytes if 0 <= byte < block.nbytes}


class Checker:
    def __init__(self):
        self.parents = []
        self.last = defaultdict(lambda: None)
        self.touches = defaultdict(list)
        self.blocks = []
        self.guards = []

    # Order

    def _append(self, stream, *others):
        self.parents.append({self.last[stream], self.last[HOST], *others} - {None})
        self.last[stream] = len(self.parents) - 1
        return self.last[stream]

    def _ancestors(self, node):
        seen, pending = set(), [node]
        while pending:
            new = self.parents[pending.pop()] - seen
            seen |= new
            pending += new
        return seen

    def record(self, stream):
        return self._append(stream)

    def wait(self, stream, event):
        self._append(stream, event)

    # Lifetimes

    def allocate(self, name, kind, nbytes):
        self.blocks.append(Block(name, kind, nbytes))
        return self.blocks[-1]

    def enter_guard(self):
        self.guards.append([])

    def scratch(self, name, arena, nbytes):
        """Whichever guard is asked, the innermost one releases it."""
        held = [block for guard in self.guards for block in guard if block.arena == arena]
        block = self.allocate(name, "scratch", nbytes)
        block.arena, block.base = arena, sum(-(-other.nbytes // 64) * 64 for other in held)
        self.guards[-1].append(block)
        return block

    def exit_guard(self):
        for block in self.guards.pop():
            block.ended_by = "guard"

    def free(self, block, offset=0, ending="free"):
        if block.kind == "scratch" or (offset and not block.ended_by):
            block.misfreed = True
            return {("invalid-free", block.name)}
        if block.ended_by:
            return {("stale-pointer" if block.ended_by == "move" else "double-free", block.name)}
        block.ended_by = ending
        ended = self._ancestors(self._append(HOST))
        touches = [each for byte in range(block.nbytes) for each in self._history(block, byte)]
        in_use = block.kind == "host" and any(node not in ended for node, *_ in touches)
        return {("missing-wait", block.name)} if in_use else set()

    def finish(self):
        return {
            ("leak", b.name)
            for b in self.blocks
            if b.kind == "raw" and not (b.ended_by or b.misfreed)
        }

    # Accesses

    def download(self, use):
        if use.block.kind != "host":
            for stream in use.block.writers:
                self.wait(HOST, self.record(stream))
        found = self.launch(HOST, [use], copy=True)
        unwritten = ("uninitialized-read", use.block.name)
        if unwritten in found and use.inside & use.block.types.keys():
            return found - {unwritten} | {("unwritten-output", use.block.name)}
        return found

    def launch(self, stream, uses, copy=False):
        node, found, landed = self._append(stream), set(), []
        before = self._ancestors(node)
        for use in (use for use in uses if use.bytes):
            block = use.block
            if not copy and (block.kind == "host") != (stream == HOST):
                kinds = ["wrong-device" if stream == HOST else "host-pointer"]
            elif block.ended_by:
                kinds = [AFTER[block.ended_by]]
            else:
                kinds = [*self._misuses(use, copy), *self._races(use, stream, before)]
                landed.append(use)
            found |= {(kind, block.name) for kind in kinds}
        for a, b in combinations(landed, 2):
            in_place = a.elements == b.elements and a.writes != b.writes
            shared = a.block is b.block and a.inside & b.inside
            if shared and (a.writes or b.writes) and not in_place:
                found.add(("overlap", a.block.name))
        read = [use.block.types.get(byte) for use in landed if use.reads for byte in use.inside]
        carried = read[0] if len(set(read)) == 1 else None
        for use in landed:
            for byte in use.inside:
                self._history(use.block, byte).append((node, stream, use.writes, use.block))
                if use.writes:
                    use.block.types[byte] = carried if copy and use.dtype == "uint8" else use.dtype
        for use in (use for use in uses if use.writes):
            use.block.writers.add(stream)
        return found

    def _history(self, block, byte):
        return self.touches[block.arena or block, block.base + byte]

    def _misuses(self, use, copy):
        as_bytes = copy and use.dtype == "uint8"
        if use.inside != use.bytes:
            yield "out-of-bounds-write" if use.writes else "out-of-bounds-read"
        if use.start % use.itemsize:
            yield "misaligned"
        for byte in use.inside if use.reads else ():
            if byte not in use.block.types:
                yield "uninitialized-read"
            elif use.block.types[byte] not in (None, use.dtype) and not as_bytes:
                yield "type-mismatch"

    def _races(self, use, stream, before):
        """Of another stream's unordered reads, or writes, of a byte, the latest names the race."""
        for byte in use.inside:
            rivals = {
                (other, wrote): block
                for node, other, wrote, block in self._history(use.block, byte)
                if node not in before and (wrote or use.writes)
            }
            for (_, wrote), block in rivals.items():
                if stream == HOST:
                    yield "missing-wait"
                elif block is not use.block:
                    yield "scratch-race"
                else:
                    yield "write-write-race" if wrote and use.writes else "read-write-race"
