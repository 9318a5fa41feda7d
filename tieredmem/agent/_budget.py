"""How a prompt's tokens are divided between the window and recalled text."""

from dataclasses import dataclass

# What is recalled for one message is never in a provider's cache, so a long conversation gives it a small share.
_RECALL_SHARE = 0.1
_RECALL_LEAST = 120  # tokens: the frame and a few facts
_MEMORY_SHARE = 1 / 3
_HEADROOM_SHARE = 0.05


@dataclass(frozen=True, slots=True)
class Budget:
    """The limits of a prompt's parts, in tokens."""

    total: int
    memory: int
    """For all recalled text together."""
    recall: int
    """The part of `memory` that is set aside for what is recalled for the new message."""

    @classmethod
    def of(cls, total: int, recall: int | None) -> "Budget":
        memory = int(_MEMORY_SHARE * total)
        if recall is None:
            recall = min(memory, max(_RECALL_LEAST, int(_RECALL_SHARE * total)))
        return cls(total, max(memory, recall), recall)

    def window(self, background: int) -> int:
        """Return the window's tokens, given `background` tokens of pinned facts, profile and session summaries."""
        return max(1, self.total - self.recall - background)

    def unsummarised(self, background: int) -> int:
        """Return how many tokens of turns may stay unsummarised.

        It is less than the window, so that a summary is ready before the next message would push a turn out.
        """
        window = self.window(min(background, (self.total - self.recall) * 3 // 4))  # a summary needs some room
        return window - int(_HEADROOM_SHARE * window)
