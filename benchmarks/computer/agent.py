"""The agent of the spoken call. FERRY_URL is its site."""

import os

from voice_server import Agent
from voice_server.computer import browser

ferries = browser(os.environ["FERRY_URL"], about="Book a ferry ticket, and find sailings and fares.")
agent = Agent("You answer the phone for a travel shop in Oban. The shop closes at six.", tools=[ferries])
