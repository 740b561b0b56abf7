"""The actor that carries training workers' events to the driver. It imports no torch, so it starts quickly."""

import asyncio

from nlo_core.events import Notice


class Inbox:
    """An asynchronous actor, so that `take` can wait without holding up the workers' calls."""

    def __init__(self) -> None:
        self._messages = asyncio.Queue[object]()
        self._error: Exception | None = None

    async def put(self, message: object) -> None:
        if not (self._error and isinstance(message, Notice)):  # after an error, nothing goes on
            self._messages.put_nowait(message)

    async def take(self) -> object:
        return await self._messages.get()

    async def fail(self, error: Exception) -> None:
        """Record an error that trying again would only repeat, such as a loss that diverged. The first one is kept."""
        self._error = self._error or error

    async def error(self) -> Exception | None:
        return self._error
