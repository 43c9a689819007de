"""OpenAI's Realtime and Live protocols, translated to and from a call's events and audio."""
