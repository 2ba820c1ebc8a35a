"""Random flows for the property tests. Each is built from a `random.Random` that Hypothesis seeds."""

import asyncio

from procnb import Pause, Process, Terminate, any_of


def tangled(rng, depth=0):
    """Any wiring at all, races included. Its steps are never called: the test makes up their outcomes."""
    flow = Process(f"tangled{depth}")
    names = [f"s{i}" for i in range(rng.randint(1, 5 - depth))]

    def event(before):
        likely = ["start", *(f"{name}.done" for name in names[:before])]
        return rng.choice(likely if rng.random() < 0.75 else ["x", "y", f"{rng.choice(names)}.done"])

    for i, name in enumerate(names):
        mapped = rng.random() < 0.3
        limit = rng.choice([None, 1, 2]) if mapped else None
        if depth < 2 and rng.random() < 0.3:
            child, inner = tangled(rng, depth + 1)
            output = rng.choice([f"{inner[0]}.done", f"{inner[-1]}.done"])
            flow.add_process(name, child, output=output, map=mapped, max_concurrency=limit)
            slots = ["start"]
        else:
            slots = ["a", "b"][: rng.randint(1, 2)]
            flow.add_step(
                name,
                rng.choice([lambda a, b: 0, lambda a, b=None: 0]) if "b" in slots else lambda a: 0,
                emits=["x", "y"],
                map="a" if mapped else None,
                max_concurrency=limit,
                keep=[slots[-1]] if rng.random() < 0.25 else None,
                **rng.choice(
                    [{"join_on": lambda value: _number(value) % 2}, {"pair": "round"}, {"pair": "oldest"}, {}, {}]
                ),
                can_activate=_guard if rng.random() < 0.25 else None,
                retries=rng.choice([0, 0, 2]),
            )
        for slot in slots:
            transform = _listed if mapped and slot != "b" else _picky if rng.random() < 0.1 else None
            flow.on_event("start" if i == 0 else event(i), name, slot, transform=transform)
            if rng.random() < 0.4:
                flow.on_event(rng.choice([event(i), f"{rng.choice(names)}.failed"]), name, slot, transform=transform)
            if depth == 0 and rng.random() < 0.15:
                flow.on_external_event("outside", name, slot, transform=transform)
    if rng.random() < 0.6:
        flow.add_step("handler", lambda failure: 0, emits=["x", "y"]).set_error_handler("handler")
    return flow, names


def _number(value):
    return value if type(value) is int else 1


def _listed(value):
    return value if _number(value) % 17 == 0 else list(range(_number(value), _number(value) + _number(value) % 4))


def _picky(value):
    return 1 // (_number(value) % 5) + _number(value)


def _guard(a):
    return 1 // (_number(a) % 11) == 0 and _number(a) % 3


class Orderly:
    """A flow of nested blocks whose outcome does not depend on timing. `calls` lists the attempts of its steps.

    A block takes one int from an event and gives one to another, so blocks compose in any way.
    """

    KINDS = ("plain", "flaky", "pause", "timer", "handled", "guard", "map")
    NESTS = ("chain", "chain", "join", "loop", "sub", "mapped_sub")

    def __init__(self, rng):
        self.rng, self.calls, self.count = rng, [], 0
        self.flow = Process("orderly", reducers={"total": lambda old, more: old + more})
        last = self.chain(self.flow, "start", 3)
        self.step(self.flow, last, lambda x, ctx: Terminate(x) if self.count % 2 else x)

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def block(self, flow, on, depth):
        kind = self.rng.choice(self.NESTS if depth and self.rng.random() < 0.6 else self.KINDS)
        return getattr(self, kind)(flow, on, depth - 1)

    def step(self, flow, on, body, slots=("x",), name=None, **options):
        name, seconds = name or self.name(), self.rng.choice([0, 1, 2, 5])

        async def work(ctx):
            self.calls.append((ctx.activation_id.partition(":")[2], ctx.attempt))
            await asyncio.sleep(seconds)
            ctx.append("log", f"{name}{sorted(ctx.inputs.items())}" if "failure" not in slots else name)
            ctx.merge("total", 1)
            if "map" not in options:
                ctx.state = (ctx.state or 0) + 1
            return body(*(ctx.inputs[slot] for slot in slots), ctx)

        flow.step(on=on, name=name, required_inputs=slots, **options)(work)
        return f"{name}.done"

    def plain(self, flow, on, depth):
        return self.step(flow, on, lambda x, ctx: (x * 3 + ctx.state) % 101)

    def flaky(self, flow, on, depth):
        return self.step(flow, on, lambda x, ctx: x + 10 // (ctx.attempt // 3), retries=2)

    def asking(self):
        timeout, blocking = self.rng.choice([None, None, 3]), self.rng.random() < 0.5

        def ask(x, rounds):
            return Pause("?", data=[x, rounds], expects=int, blocking=blocking, timeout=timeout, default=x + 1)

        async def answered(answer, ctx):
            self.calls.append((ctx.activation_id.partition(":")[2], ctx.attempt))
            await asyncio.sleep(1)
            ctx.merge("total", 100)
            rounds = ctx.pause.data[1]
            return ask(answer, rounds - 1) if rounds else answer

        return (lambda x, ctx: ask(x, x % 2)), answered

    def pause(self, flow, on, depth):
        body, answered = self.asking()
        return self.step(flow, on, body, on_resume=self.rng.choice([answered, None]))

    def timer(self, flow, on, depth):
        later = self.name()
        self.step(flow, on, lambda x, ctx: ctx.emit(later, x + 7, delay=4, internal=True), emits=[later])
        return later

    def handled(self, flow, on, depth):
        name = self.name()
        done = self.step(flow, on, lambda x, ctx: x // (x % 2), name=name)
        mended = self.step(flow, f"{name}.failed", lambda failure, ctx: failure.inputs["x"] + 1, ["failure"])
        return self.plain(flow, any_of(done, mended), depth)

    def guard(self, flow, on, depth):
        offer = self.name()
        self.step(flow, on, lambda x, ctx: ctx.emit(offer, -1) or ctx.emit(offer, x, delay=1), emits=[offer])
        return self.step(flow, offer, lambda x, ctx: x + 1, can_activate=lambda x: x >= 0)

    def spread(self, flow, on):
        return self.step(flow, on, lambda x, ctx: list(range(x, x + x % 4)))

    def gather(self, flow, on):
        return self.step(flow, on, lambda items, ctx: sum(i * item for i, item in enumerate(items, 1)) + 3)

    def map(self, flow, on, depth):
        ask, answered = self.asking()

        def item(x, ctx):
            return ask(x, ctx) if x % 3 == 0 else x // (ctx.attempt - x % 2)

        options = {"map": True, "retries": 1, "on_resume": answered, "max_concurrency": self.rng.choice([None, 1, 2])}
        return self.gather(flow, self.step(flow, self.spread(flow, on), item, **options))

    def chain(self, flow, on, depth):
        return self.block(flow, self.block(flow, on, depth), depth)

    def join(self, flow, on, depth):
        sides = {"a": self.block(flow, on, depth), "b": self.block(flow, on, depth)}
        return self.step(flow, sides, lambda a, b, ctx: (a * 2 + b) % 101, ["a", "b"])

    def loop(self, flow, on, depth):
        again, out = self.name(), self.name()
        body = self.block(flow, self.plain(flow, any_of(on, again), depth), depth)

        def judge(task, x, ctx):
            ctx.emit(again if ctx.state % 2 else out, task + x, internal=True)

        self.step(flow, {"task": on, "x": body}, judge, ["task", "x"], keep=["task"], emits=[again, out])
        return out

    def sub(self, flow, on, depth, **options):
        child, name = Process("child"), self.name()
        flow.add_process(name, child, on=on, output=self.block(child, "start", depth), **options)
        return f"{name}.done"

    def mapped_sub(self, flow, on, depth):
        limit = self.rng.choice([None, 1, 2])
        return self.gather(flow, self.sub(flow, self.spread(flow, on), depth, map=True, max_concurrency=limit))
