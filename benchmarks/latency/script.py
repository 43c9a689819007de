"""What the benchmark's caller says when it is given no recordings, and what its scripted model answers."""

import random

TURNS = (
    "What time do you open on Saturdays?",
    "I would like to book a table for tomorrow evening.",
    "Can you tell me how to get to the station?",
    "My name is Alice Morgan, and I have lost my card.",
    "Is it going to rain this afternoon?",
    "I ordered a bicycle last week, but it has not arrived.",
    "How much does it cost to send a parcel abroad?",
    "Please cancel my appointment.",
    "Do you know a good place for lunch near the museum?",
    "I need to change the address on my account.",
)
INTERRUPTIONS = (
    "Wait, stop, I have a question.",
    "No, that is not what I asked.",
    "Sorry, what time is it?",
    "Hold on a second.",
)
BACKCHANNELS = ("Okay.", "Right.", "Yeah.", "I see.")

OPENER = "Are you open today?"
LONG_REPLY_CUE = r"(?i)\bstory\b"
ASK_FOR_LONG_REPLY = "Please tell me a long story."
SHORT_REPLY = "Certainly, I can help you with that."
ACKNOWLEDGEMENT = "Fine."
REPLY_PARTS = (
    "Your, The, That, Our, This, Each, One, Another",
    "new, usual, second, last, local, morning, weekly, other",
    "order, payment, visit, letter, booking, parcel, ticket, report",
    "should be ready by tomorrow, was sent out on Monday, will take about an hour",
)
# The scripted model's long reply. Its first sentence is short, so that any agent begins it promptly.
MONOLOGUE = (
    "Here is the whole story. "
    "The morning train runs along the river valley and climbs slowly over the long green ridge "
    "before rolling down among the farms and orchards on the warm southern plain. "
    "The evening train follows the old coast line and arrives in the harbour well after midnight."
)
# The benchmark's own agent says this. It is longer, since a real model's answer must be waited out.
LONG_REPLY = " ".join(
    [
        "Every morning the old ferry leaves the harbour while the town is still asleep and the gulls are",
        "only beginning to gather along the wall, and it turns slowly north past the lighthouse and the",
        "long grey beach where the fishermen mend their nets, carrying bread and letters and now and then",
        "a traveller to the islands, where the children run down to meet it and the dogs follow them",
        "barking all the way to the end of the wooden pier, and in the evening it comes home again with",
        "wool and cheese and all the news of the week, moving low and steady through the darkening water",
        "until the lamps of the town appear one after another beyond the headland.",
    ]
)


def reply_to(name: str) -> str:
    """Return the scripted reply to a clip. Each has its own, so that no opening can be made in advance."""
    pick = random.Random(name).choice
    return " ".join(pick(part.split(", ")) for part in REPLY_PARTS) + ". Is there anything else?"
