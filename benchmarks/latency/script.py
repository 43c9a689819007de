"""What the benchmark's caller says when it is given no recordings, and what its scripted model answers."""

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

LONG_REPLY_CUE = r"(?i)\bstory\b"
ASK_FOR_LONG_REPLY = "Please tell me a long story."
SHORT_REPLY = "Certainly, I can help you with that."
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
