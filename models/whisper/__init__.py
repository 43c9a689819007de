"""Whisper on CTranslate2, over short windows."""
