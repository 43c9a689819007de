"""The transports that connect a caller to a call: WebRTC, SIP, Twilio and OpenAI's protocols."""
