"""A loopback model that works through a script of tool calls, and counts its requests."""

import re


def support(order, parallel):
    """Five replies: four with tool calls, and the answer."""
    first = [("search", {"query": order}), *[("search", {"query": "policy"})] * parallel]
    email = [("send_email", {"to": f"{order}@example.org"}), *[("search", {"query": "address"})] * parallel]
    return [first, [("search", {"query": "stock"})], email, [("search", {"query": "receipt"})]]


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Desk:
    """The model, and the file in which tools note what they did, from whichever process.

    `scripts` gives an order its own replies. `trouble(order, turn)` may give a status, or block.
    """

    def __init__(self, server, folder):
        self.server, self.url, self.log = server, f"{server.url}/v1", folder / "deeds"
        self.scripts, self.trouble = {}, lambda order, turn: None
        self.log.touch()
        self._before, server.say = (0, 0), self._say

    def _say(self, request, number):
        messages = request["messages"]
        start, (order, both) = [
            (at, found[-1])
            for at, one in enumerate(messages)
            if one["role"] == "user" and (found := re.findall(r"Refund (\w+)( in parallel)?", text_of(one)))
        ][-1]
        turn = sum(one["role"] == "assistant" for one in messages[start:])
        if status := self.trouble(order, turn):
            return status
        script = self.scripts.get(order) or support(order, bool(both))
        said = script[turn] if turn < len(script) else f"Done with {order}"
        if isinstance(said, str) and any(one["function"]["name"] == "final_answer" for one in request.get("tools", ())):
            said = [("final_answer", {"answer": said})]
        if isinstance(said, str):
            return [said], [], f"reply-{number}"
        return [], [(*one, f"call-{number}-{at}") for at, one in enumerate(said)], f"reply-{number}"

    @property
    def deeds(self):
        return self.log.read_text().splitlines()

    @property
    def emails(self):
        return [deed.removeprefix("email ") for deed in self.deeds if deed.startswith("email ")]

    def since(self):
        """How many requests there were since it was last asked, and which deeds."""
        (requests, deeds), self._before = self._before, (len(self.server.requests), len(self.deeds))
        return len(self.server.requests) - requests, sorted(self.deeds[deeds:])

    def told(self, at=-1):
        """All that a request said to the model."""
        return "\n".join(map(text_of, self.server.requests[at]["messages"]))
