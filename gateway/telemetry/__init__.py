"""Logs, metrics and alerts. Nothing here changes an answer."""
