"""What the async client does in another way."""

from time import sleep

__all__ = ["resolve", "sleep"]


def resolve(value: object) -> object:
    return value
