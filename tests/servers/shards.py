"""Makes shards of a real store answer commits and polls as if they were out of reach."""

from itertools import count

from tieredmem import OutcomeUnknownError, StoreError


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
        deliver, read_feed = backend._deliver, backend.read_feed

        async def deliver_some(commit, part):
            if (applies := self.down.get(commit.shard)) is None:
                return await deliver(commit, part)
            if applies:
                await deliver(commit, part)
            raise OutcomeUnknownError("the shard is out of reach")

        async def read_some(position, writer, following=None):
            page = await read_feed(position, writer, following)
            if not (down := self.down.copy()):  # the test changes it from another thread
                return page
            kept = tuple((position if shard in down else page.position)[shard] for shard in range(backend.shards))
            applied = {shard: number for shard, number in page.applied.items() if shard not in down}
            errors = dict.fromkeys(down, StoreError("the shard is out of reach"))
            return page._replace(position=kept, applied=applied, down=errors)

        patch(backend, "_deliver", deliver_some)
        if polls:
            patch(backend, "read_feed", read_some)
