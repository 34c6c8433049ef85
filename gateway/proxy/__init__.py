"""The HTTP front that senders talk to."""
