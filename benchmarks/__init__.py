"""Checks of the promise (`scripts/drill`) and of its cost (`scripts/benchmark`)."""
