"""Turns for judging a router, model-labelled. None is among the held-out spoken requests."""

from voice_server import Agent, builtin, tool


@tool
def set_lights(room: str, on: bool) -> None:
    """Switch the lights of a room on or off."""


@tool
def play_music(query: str) -> None:
    """Play a song, an artist or a playlist."""


@tool
def add_to_list(item: str) -> None:
    """Add an item to the shopping list."""


@tool
def get_balance(account: str) -> None:
    """Return the balance of an account."""


@tool
def transfer(amount: float, to: str) -> None:
    """Pay someone."""


@tool
def block_card() -> None:
    """Block the customer's card."""


HOME = Agent("You are a home assistant.", tools=[set_lights, play_music, add_to_list, builtin.timers()])
BANK = Agent(
    "You answer the phone for Northern Bank. You help with balances and payments. Branches are closed on Sundays.",
    tools=[get_balance, transfer, block_card],
)
# fmt: off
FOR_ANY = [
    "Hello, how are you today?", "Thank you, that's very kind.", "Hey there.", "That's everything, bye.",
    "Are you a robot?", "Sorry, what did you say?", "Lovely, cheers.", "What is the capital of Italy?",
    "Do you like your job?", "I'm having a bad day.", "No rush.", "Why is the sky blue?",
]
# By agent: turns that need tools, and turns that do not.
TURNS = {
    "shop": ([
        "Where is my order, number 412?", "Do you have any helmets in stock?", "Can you check on order 638?",
        "Where is my order?", "My parcel hasn't come.", "I want my money back.", "Is there a saddle I could buy?",
        "I don't want that order any more.", "What do you charge for a lock?", "When is my delivery due?",
        "I bought a bike last week and it still isn't here.", "Hi, I'd like a refund please.",
    ], ["And what time do you close?", "Where is the shop?", "Are you open late?", "What's the shop called?"]),
    "hotel": ([
        "What's the weather like in Paris?", "Could you send some towels to room 208?", "Is it cold in Madrid?",
        "How much does Mr. Miller owe?", "I want a table for two people at seven.", "Bring Mrs. Garcia some soap.",
        "What do I owe?", "Do I need an umbrella in Rome?", "We've run out of coffee up here.", "Book a table.",
        "I'm looking for a guest called Smith.", "Good morning, can I have my bill?",
    ], ["By the way, where is the pool?", "What hotel is this?", "Can I go for a swim?", "Is breakfast early?"]),
    "home": ([
        "Turn on the kitchen lights.", "It's too dark in here.", "Put on some jazz.", "We need more milk.",
        "Remind me in ten minutes to call Sam.", "I'd like to hear the Beatles.", "Wake me in an hour.",
        "Put eggs on the list.", "Lights out.", "Set a timer for five minutes.",
    ], ["Tell me a story.", "Who wrote Hamlet?"]),
    "bank": ([
        "What's my balance?", "How much money do I have?", "Send fifty dollars to Maria.", "I've lost my card.",
        "Someone stole my wallet.", "Pay the rent, please.", "Am I overdrawn?", "Move 200 into savings.",
        "Freeze my card.", "Hello, I want to make a payment.",
    ], ["Are you open on Sunday?", "Which bank is this?"]),
}
# fmt: on
