"""Claim, forward, settle: the promise itself. Knows no HTTP and no provider."""
