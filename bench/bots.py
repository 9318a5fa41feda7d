"""Four kinds of bot traffic, over keys of skewed popularity."""

from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from itertools import cycle
from random import Random

from tieredmem import TieredMemory

from . import synthetic

Request = tuple[str, str]  # an operation and a key

_VALUE = synthetic.value(0)
_BURST_PERIOD = 0.25


@dataclass(frozen=True)
class Workload:
    percent: dict[str, int]
    """By operation. A scan is a `get` of the next key in a sweep through them all."""
    busy_share: float = 1.0
    """The part of each period that its requests arrive in."""

    def requests(self, numbers: list[int], distinct: int, seed: int) -> Iterator[Request]:
        random = Random(seed)
        operations = cycle(random.choices(list(self.percent), list(self.percent.values()), k=10_007))
        swept = random.randrange(distinct)
        for operation, number in zip(operations, cycle(numbers)):
            if operation == "scan":
                number = swept = (swept + 1) % distinct
            yield operation, synthetic.key(number)

    def arrivals(self, rate: float, seconds: float) -> Iterator[float]:
        """When requests are due, in seconds from the start. `rate` is the mean."""
        for count in range(round(rate * seconds)):
            periods, into = divmod(count / rate, _BURST_PERIOD)
            yield periods * _BURST_PERIOD + into * self.busy_share


WORKLOADS = {
    "read-heavy": Workload({"get": 95, "set": 5}),
    "write-heavy": Workload({"get": 45, "set": 44, "append": 10, "important": 1}),
    "scan-polluted": Workload({"get": 65, "scan": 30, "set": 5}),
    "bursty": Workload({"get": 80, "set": 14, "append": 5, "important": 1}, busy_share=0.2),
}


def perform(memory: TieredMemory, request: Request) -> Awaitable[object]:
    operation, key = request
    if operation in ("get", "scan"):
        return memory.get(key)
    if operation == "append":
        return memory.log(key).append(_VALUE)
    return memory.set(key, _VALUE, importance=0.9 if operation == "important" else 0.5)
