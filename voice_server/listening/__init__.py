"""The listening side of a call: from the caller's audio to speech events and transcripts."""
