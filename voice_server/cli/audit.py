"""`voice-server audit`."""

import asyncio
import json

from voice_server.settings import Settings
from voice_server.store.database import open_existing
from voice_server.store.ledger import latest_actions


def print_audit(settings: Settings, count: int) -> None:
    async def read() -> None:
        async with open_existing(settings) as database:
            for action in await latest_actions(database, count):
                print(json.dumps(vars(action)))

    asyncio.run(read())
