"""Continuous batching: which reply stands in which slot, and which pages of the KV cache it has.

Every choice follows from the tokens so far and never from a clock, so hosts agree and a resumed run repeats it.
"""

import collections
import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxreflect import hosts
from jaxreflect.engine import replies, warmup
from jaxreflect.engine.cache import CacheShape
from jaxreflect.engine.packing import chunks
from jaxreflect.engine.pages import Match, Page, Pages
from jaxreflect.engine.programs import COPIES, SamplingPrograms
from jaxreflect.engine.replies import Block, Completion, Reply, Request, See
from jaxreflect.engine.routing import CachedRoutes, Routes
from jaxreflect.engine.sampler import Sampling
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokens

Finished = Callable[[dict[int, Completion]], None]  # Is told of replies as they end, by the index of their request.

_REFILL = 16  # The host fills slots once one in so many stands empty.


@dataclasses.dataclass
class Counts:
    """What the sampler has done."""

    kept: int = 0  # Tokens.
    slot_iterations: int = 0
    prefilled: int = 0  # Tokens.
    set_aside: int = 0  # Replies.


class _Shard:
    """One shard's replies and pages, and the work that must be done before it decodes again."""

    def __init__(self, shape: CacheShape, routes: CachedRoutes | None = None) -> None:
        self.shape, self.pages, self.routes = shape, Pages(shape.pages, shape.page), routes
        self.running: list[Reply] = []  # In the order in which they were admitted.
        self.blocks: list[Block] = []
        self.copies: tuple[list[tuple[int, int]], ...] = [], []  # Before the blocks are prefilled, and after.
        self._unfilled: set[Page] = set()
        self._pinned: list[Page] = []

    def wanted(self, reply: Reply) -> int:
        """The pages that it must have for the next stretch."""
        return -(-(reply.length - 1 + min(reply.left, self.shape.stretch)) // self.shape.page)

    def has_room(self, reply: Reply, match: Match) -> bool:
        """A page is left for each running reply, or the newcomer would soon be set aside again."""
        unused = sum(not page.users for page in (*match.whole, match.partial) if page)
        needed = self.wanted(reply) - len(match.whole) + unused + len(self.running)
        return needed <= self.pages.available and self.reads + self.wanted(reply) <= self.shape.reads[-1]

    @property
    def reads(self) -> int:
        return sum(len(reply.pages) for reply in self.running)

    @property
    def has_whole_chunks(self) -> bool:
        return bool(self.blocks) and not len(self.blocks) % self.shape.blocks

    def open(self, body: Tokens, match: Match, count: int) -> list[Page]:
        """`count` pages that will begin with `body` once the pending work is done."""
        whole, partial, cached = match
        if partial in self._unfilled and cached < len(body):  # It cannot be copied in time to go on from.
            partial, cached = None, len(whole) * self.shape.page
        sources = [partial] if partial else []
        self.pages.hold([*whole, *sources])
        self._pinned += sources
        fresh = [self.pages.take() for _ in range(count - len(whole))]
        if partial:
            self.copies[partial in self._unfilled].append((partial.index, fresh[0].index))
        pages = whole + fresh
        if cached < len(body):
            starts = range(cached, len(body), self.shape.block)
            self.blocks += [Block(body, start, pages) for start in starts]
            self._unfilled.update(fresh)
            self.pages.publish(pages, body)
        return pages

    def prefill_ahead(self, body: Tokens) -> bool:
        """Gives spare blocks of the last chunk to a context that is still waiting. False if it has too few."""
        match, count = self.pages.match(body), -(-len(body) // self.shape.page)
        if match.tokens == len(body):
            return True
        blocks = -(-(len(body) - len(match.whole) * self.shape.page) // self.shape.block)
        if blocks > -len(self.blocks) % self.shape.blocks or count > self.pages.free:
            return False
        pages = self.open(body, match, count)
        self._pinned += pages
        return True

    def work_is_done(self) -> None:
        self.pages.release(self._pinned)
        self.blocks, self.copies, self._unfilled, self._pinned = [], ([], []), set(), []

    def leave(self, reply: Reply) -> None:
        """Its pages stay to be found, until their places are needed."""
        self.running.remove(reply)
        if self.routes:
            self.routes.keep(reply.pages, reply.body)
        self.pages.publish(reply.pages, reply.body)
        self.pages.release(reply.pages)
        reply.pages = []

    def grow(self) -> list[Reply]:
        """Gives each reply its next pages. Returns the youngest ones, if they had to be set aside for that."""
        aside: list[Reply] = []
        while True:
            lacking = sum(self.wanted(reply) - len(reply.pages) for reply in self.running)
            if lacking <= min(self.pages.available, self.shape.reads[-1] - self.reads):
                break
            aside.append(self.running[-1])
            self.leave(aside[-1])
        for reply in self.running:
            reply.pages += [self.pages.take() for _ in range(self.wanted(reply) - len(reply.pages))]
        return aside


class Scheduler:
    """A KV cache for one set of weights. What one call leaves in it, the next can use."""

    def __init__(
        self,
        programs: SamplingPrograms,
        params: Params,
        shape: CacheShape,
        counts: Counts,
        see: See | None,
        routes: Routes | None,
    ) -> None:
        self.programs, self.source, self.shape, self._counts, self._see = programs, params, shape, counts, see
        self._params = programs.lay_out(params)
        self._views = programs.for_decoding(self._params)
        self._pool = programs.empty_pool(programs.shards, shape.pages, shape.page)
        self.routes, sizes = routes, (programs.arch, shape.pages, shape.page)
        self._shards = [_Shard(shape, CachedRoutes(*sizes, routes) if routes else None) for _ in range(programs.shards)]

    def close(self) -> None:
        """Frees the devices' memory, whoever still holds this object."""
        del self._pool, self._params, self._views, self.source, self._see

    def generate(
        self, requests: Sequence[Request], settings: Sampling, stop_ids: Tokens, finished: Finished | None = None
    ) -> list[Completion]:
        """Each request's completion, once all the awaited ones have ended. Slots go to requests in their order."""
        warmup.sampler(self.programs, self._params, self.shape, settings, stop_ids)
        every = {Reply(request, settings, request.begun): index for index, request in enumerate(requests)}
        waiting = collections.deque(reply for reply in every if reply.left)
        awaited = {reply for reply in waiting if reply.request.awaited}
        while awaited:
            hosts.pause()
            if aside := [reply for shard in self._shards for reply in shard.grow()]:
                self._counts.set_aside += len(aside)
                waiting = collections.deque(sorted([*aside, *waiting], key=every.__getitem__))
            self._admit(waiting)
            self._prefill()
            ended = [reply for reply in self._decode(settings, stop_ids, waiting) if reply in awaited]
            awaited.difference_update(ended)
            if finished and ended and awaited:
                finished({every[reply]: reply.completion for reply in ended})
        for shard in self._shards:
            for reply in list(shard.running):
                shard.leave(reply)
        return [reply.completion for reply in every]

    def _admit(self, waiting: collections.deque[Reply]) -> None:
        """Each goes to the shard that has the most of it in its cache, and else to the emptiest."""
        while waiting:
            if all(shard.has_whole_chunks for shard in self._shards):
                self._prefill()  # So that later contexts can copy a page that these have begun.
            reply, body = waiting[0], waiting[0].body
            matches = [
                (shard, shard.pages.match(body)) for shard in self._shards if len(shard.running) < self.shape.slots
            ]
            if not (roomy := [pair for pair in matches if pair[0].has_room(reply, pair[1])]):
                break
            shard, match = max(roomy, key=lambda pair: (pair[1].tokens, -len(pair[0].running)))
            reply.pages = shard.open(body, match, shard.wanted(reply))
            shard.running.append(waiting.popleft())
        if len(self._shards) == 1 and self._shards[0].blocks:  # With more, it is not yet known where a reply will go.
            for body in dict.fromkeys(reply.body for reply in waiting):
                if not self._shards[0].prefill_ahead(body):
                    break

    def _prefill(self) -> None:
        self._copy([shard.copies[0] for shard in self._shards])
        for chunk in replies.prefill_chunks([shard.blocks for shard in self._shards], self.shape, self._see):
            self._pool, routes = self.programs.prefill(self._pool, self._params, self.programs.put(chunk))
            for index, shard in enumerate(self._shards):
                if shard.routes:
                    blocks = np.split(np.asarray(routes)[index], self.shape.blocks)
                    for place, length in enumerate(chunk.lengths[index]):
                        shard.routes.write(
                            chunk.tables[index, place], chunk.starts[index, place], blocks[place][:length]
                        )
            self._counts.prefilled += int(chunk.lengths.sum())
        self._copy([shard.copies[1] for shard in self._shards])
        for shard in self._shards:
            shard.work_is_done()

    def _copy(self, pairs: Sequence[Sequence[tuple[int, int]]]) -> None:
        table = np.full((len(pairs), max(map(len, pairs)) + COPIES, 2), -1, np.int32)
        for shard, each in enumerate(pairs):
            table[shard, : len(each)] = np.reshape(each, (-1, 2))
            if routes := self._shards[shard].routes:
                routes.copy(each)
        for part in chunks(range(max(map(len, pairs))), COPIES):
            sources, targets = table[:, part[0] : part[0] + COPIES].transpose(2, 0, 1)
            self._pool = self.programs.copy_pages(self._pool, *self.programs.put((sources, targets)))

    def _decode(self, settings: Sampling, stop_ids: Tokens, waiting: Sequence[Reply]) -> list[Reply]:
        """One stretch, in the smallest program that holds the running replies. Returns those that have ended."""
        programs, shape, running = self.programs, self.shape, [list(shard.running) for shard in self._shards]
        width = next(width for width in shape.widths if width >= max(map(len, running)))
        reads = next(reads for reads in shape.reads if reads >= max(shard.reads for shard in self._shards))
        live = sum(map(len, running))
        if waiting:
            fewest = live - max(live // _REFILL, 1)
        else:  # Until a narrower program will do.
            fewest = min(max((other for other in shape.widths if other < width), default=0) * len(running), live - 1)
        kernel, awaits_all = programs.decoder.execution.decode_attention, bool(waiting) and waiting[0].request.awaited
        slots = replies.seat(running, settings, shape, kernel, width, reads, awaits_all)
        slots = programs.put(replies.with_shifts(slots, running, programs.arch.vision))
        given = self._pool, self._views, slots, np.int32(fewest)
        self._pool, stretch = programs.decode(settings.compiled, stop_ids, *given)
        tokens, logprobs, entropies, lengths, routes = jax.device_get(stretch)
        self._counts.kept += int(lengths.sum())
        self._counts.slot_iterations += int(lengths.max()) * lengths.size

        ended = []
        for index, shard in enumerate(self._shards):
            for slot, reply in enumerate(running[index]):
                new = index, slot, slice(lengths[index, slot])
                if shard.routes:
                    shard.routes.write([page.index for page in reply.pages], reply.length - 1, routes[new])
                reply.extend(tokens[new], logprobs[new], entropies[new], stop_ids)
                if not reply.left:
                    shard.leave(reply)
                    ended.append(reply)
        return ended
