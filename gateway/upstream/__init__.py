"""One attempt at the provider, and what is known about it afterwards."""
