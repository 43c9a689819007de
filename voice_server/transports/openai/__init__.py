"""OpenAI's Realtime and Live protocols, served from a call's journal and bus."""
