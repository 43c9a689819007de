"""From the caller's audio to speech events and transcripts."""
