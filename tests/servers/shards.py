"""Makes shards of a real store answer commits and polls as if they were out of reach."""

from itertools import count

from tieredmem import StoreError
from tieredmem._stores.servers.shard_commits import Outcome, Verdict


def shard_of(namespace):
    return namespace._engine.store.shard_of(namespace._path)


def user_on(memory, shard, skip=0):
    """The id of a user whose partition lies on that shard."""
    ids = (n for n in count() if shard_of(memory.namespace("user", n)) == shard)
    return [next(ids) for _ in range(skip + 1)][-1]


class Shards:
    """`down` maps a shard to whether it applies what it is sent before the connection is lost."""

    def __init__(self, memory, patch=setattr, polls=True):
        self.down = {}
        backend = memory._engine.backend
        kind, url = type(backend), backend.url  # the copy that commits at exit shares the URL
        deliver, read_feed = kind._deliver, backend.read_feed

        async def deliver_some(store, commit, parts, outcomes):
            down = dict(self.down) if store.url is url else {}
            if reached := {shard: part for shard, part in parts.items() if down.get(shard, True)}:
                await deliver(store, commit, reached, outcomes)
            for shard in parts.keys() & down.keys():
                outcomes[shard] = Outcome(Verdict.DOWN, (), False, error=StoreError("the shard is out of reach"))

        async def read_some(position, writer, following=None):
            page = await read_feed(position, writer, following)
            if not self.down:
                return page
            kept = tuple((position if shard in self.down else page.position)[shard] for shard in range(backend.shards))
            return page._replace(position=kept, down=dict.fromkeys(self.down, StoreError("the shard is out of reach")))

        patch(kind, "_deliver", deliver_some)
        if polls:
            patch(backend, "read_feed", read_some)
