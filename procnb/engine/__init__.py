"""The state machine: stimulus in, commands out. No I/O, clock, random ids or asyncio."""
