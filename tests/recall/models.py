"""Stand-ins for models, whose answers and faults a test decides."""

import json
import re
from zlib import crc32

from tests.fakes import Pause

TOPICS = [{"tea", "coffee", "milk", "drink"}, {"dog", "cat", "pet"}, {"paris", "lima", "city", "live"}]


class Holdable:
    pause = None

    def hold_next(self):
        self.pause = Pause()
        return self.pause

    async def held(self):
        if self.pause is not None:
            pause, self.pause = self.pause, None
            await pause.hold()


class Embedder(Holdable):
    """Words of one topic share a direction. Its name decides which, so two embedders' vectors must not be mixed."""

    def __init__(self, name="topics", size=64):
        self.name, self.size = name, size
        self.texts = []
        self.fault = None

    async def __call__(self, texts):
        await self.held()
        if self.fault is not None and (answer := self.fault(texts)) is not None:
            return answer
        self.texts += texts
        return [self.vector(text) for text in texts]

    def vector(self, text):
        vector = [0.0] * self.size
        for word in re.findall(r"\w+", text.lower()):
            for number, topic in enumerate(TOPICS):
                vector[(number + crc32(self.name.encode())) % self.size] += word in topic
        return vector


class Scripted(Holdable):
    """Gives its answers in turn, and then the last again."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.prompts = []

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        await self.held()
        if isinstance(answer, Exception):
            raise answer
        return answer if isinstance(answer, str) else json.dumps(answer)


def texts(hits):
    return [hit.text for hit in hits]
