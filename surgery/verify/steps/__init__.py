"""Verification of a run of steps, and blame for a wrong one."""
