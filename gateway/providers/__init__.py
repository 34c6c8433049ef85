"""What each provider's API looks like. No I/O."""
