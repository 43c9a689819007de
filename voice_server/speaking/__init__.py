"""The speaking side of a call: from text to the audio of one reply."""
