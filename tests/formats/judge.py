"""A scripted model that tells an agent's prompts apart."""

import json
import re


class Judge:
    """Makes a fact of all that a user says, and notes the turns that it was shown."""

    def __init__(self, replaces=None, entities=(), triples=()):
        self.replaces, self.entities, self.triples = replaces, entities, triples
        self.judged = []  # pairs of what was said and answered
        self.summarised = []  # prompts

    async def __call__(self, prompt):
        if "<exchange>" in prompt:
            pairs = re.findall(r'^user: (".*")\nassistant: (".*")$', prompt, re.M)
            turns = [tuple(map(json.loads, pair)) for pair in pairs]
            self.judged += turns
            rest = {"category": "personal", "importance": 0.7, "replaces": self.replaces}
            return json.dumps([{"fact": said, "turn": n, **rest} for n, (said, _) in enumerate(turns, 1)])
        if "<exchanges>" in prompt:
            self.summarised.append(prompt)
            return "A session"
        if "<profile>" in prompt:
            return "A profile"
        return json.dumps(self.triples if '"predicate"' in prompt else self.entities)
