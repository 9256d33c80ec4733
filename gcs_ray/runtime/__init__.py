"""Errors, and what belongs to this process and machine: its files, devices, settings and compiler."""
