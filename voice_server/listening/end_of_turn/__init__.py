"""Predicts whether a caller who has paused has finished."""
