"""Trains the understanding model."""
