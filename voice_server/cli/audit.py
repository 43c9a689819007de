"""`voice-server audit`."""

import asyncio
import json

from voice_server.cli.projects import chosen_project
from voice_server.settings import Settings
from voice_server.store.database import open_existing
from voice_server.store.ledger import latest_actions


def print_audit(settings: Settings, count: int) -> None:
    async def read() -> None:
        async with open_existing(settings) as database:
            project = await chosen_project(database, settings)
            for action in await latest_actions(database, count, project.readable if project else ()):
                print(json.dumps(vars(action)))

    asyncio.run(read())
