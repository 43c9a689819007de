"""Chromium as a surface, kept to the allowed hosts."""
