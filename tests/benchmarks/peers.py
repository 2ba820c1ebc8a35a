"""procnb beside its peers."""

from tests.benchmarks import flows, rivals
from tests.benchmarks.measuring import duration, header, interleaved, row, verdict

STEPS, ITEMS = 2000, 1000


def compare(peer, theirs, ours, per=STEPS, rounds=9):
    """`ours` maps each row's name to its workload and its limit, if it has one."""
    their_cost, *costs = interleaved(theirs, *(workload for workload, _ in ours.values()), rounds=rounds)
    for (name, (_, limit)), cost in zip(ours.items(), costs, strict=True):
        shown = [
            duration(c.seconds / per) + (f", {c.bytes / 1e6:.1f} MB" if c.bytes else "") for c in (cost, their_cost)
        ]
        row(name, shown[0], f"{peer} {shown[1]}", *verdict(cost.ratio, limit))


def main():
    header("Workload", "procnb", "Peer", "Ratio", "Target")
    compare("Burr", rivals.burr_loop(STEPS), {"Loop, nothing saved": (flows.loop(STEPS), None)}, rounds=21)
    compare("`async def`", flows.loop(STEPS), {"Loop of plain `def` steps": (flows.loop(STEPS, plain=True), 4)})
    compare("LangGraph", rivals.langgraph_loop(STEPS), {"Loop, saved to a file": (flows.loop(STEPS, "batch"), None)})
    compare(
        "Burr", rivals.burr_loop(STEPS, saved=True), {'Loop, `durability="sync"`': (flows.loop(STEPS, "sync"), 1.5)}
    )
    chats = {"Chat, appended and saved": (flows.loop(STEPS, "batch", chat="append"), None)}
    chats["Chat, read whole at each step"] = flows.loop(STEPS, "batch", chat="read"), None
    compare("LangGraph", rivals.langgraph_loop(STEPS, chat=True), chats)
    compare("LangGraph", rivals.langgraph_map(ITEMS), {"Map, nothing saved": (flows.mapped(ITEMS), 0.4)}, per=1)
    compare("asyncio", rivals.asyncio_uneven, {"A slow step beside a chain": (flows.uneven, 1.05)}, per=1)
