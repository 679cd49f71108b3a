"""Collectives, their groups, and what they are for."""
