"""Trains the text model that helps to predict the end of a turn."""
