"""What the blocking client does in another way."""

import inspect
from asyncio import sleep

__all__ = ["resolve", "sleep"]


async def resolve(value: object) -> object:
    """The result of a caller's function, which may be async."""
    return await value if inspect.isawaitable(value) else value
