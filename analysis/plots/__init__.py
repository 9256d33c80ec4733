"""Curves, phase portraits and image panels."""
