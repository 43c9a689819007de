"""`voice-server audit`."""

import asyncio
import json

from voice_server.errors import VoiceServerError
from voice_server.settings import Settings
from voice_server.store.database import FILE, open_database
from voice_server.store.ledger import latest_actions


def print_audit(settings: Settings, count: int) -> None:
    if not settings.database_url and not (settings.data_dir / FILE).is_file():
        raise VoiceServerError(f"Nothing is stored in {settings.data_dir}. Check --data-dir.")

    async def read() -> None:
        async with open_database(settings) as database:
            for action in await latest_actions(database, count):
                print(json.dumps(vars(action)))

    asyncio.run(read())
