from hypothesis import example, given
from hypothesis import strategies as st

from tieredmem._core.interest import Interest

PARTITIONS = [b"a\0", b"b\0", b"c\0"]
steps = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["toggle", "toggle", "write", "write"]), st.sampled_from(PARTITIONS)),
        st.tuples(st.sampled_from(["poll", "poll", "poll", "lose the request", "lose the reply"]), st.none()),
    ),
    max_size=60,
)


POLL, A = ("poll", None), PARTITIONS[0]


@given(steps)
@example([POLL, ("toggle", A), ("write", A), POLL, POLL])
@example([("toggle", A), POLL, POLL, POLL, ("toggle", A), POLL, POLL, ("lose the reply", None), ("toggle", A)])
def test_every_write_to_a_held_partition_is_heard_however_polls_fail_or_overlap(script):
    interest, held, owed = Interest(), set(), set()
    feed, followed, position = [], set(), 0  # the server's first two
    asked = reply = None

    def poll(outcome):
        """A poll takes three steps: it is sent, the server answers, and the answer arrives."""
        nonlocal asked, reply, position
        if asked is None:
            asked = interest.ask()
        elif reply is None and outcome != "lose the request":
            followed.intersection_update(() if asked.afresh else followed - set(asked.dropped))
            followed.update(asked.added, asked.late)
            start = {each: asked.since if each in asked.late else position for each in followed}
            reply = len(feed), {at for at, each in enumerate(feed) if at >= start.get(each, len(feed))}
        else:
            if outcome == "poll":
                interest.answered(asked, position)
                position = reply[0]
                owed.difference_update(reply[1])
            else:
                interest.failed(asked)
            asked = reply = None

    for step, partition in script:
        if step == "write":
            owed.update([len(feed)] * (partition in held))
            feed.append(partition)
        elif step == "toggle":
            (interest.release if partition in held else interest.hold)(partition)
            held ^= {partition}
            owed -= {at for at in owed if feed[at] == partition}
        else:
            poll(step)
    for _ in range(8):
        poll("poll")
    assert (owed, followed) == (set(), held)
