"""A fake provider with an inbox and faults on demand."""
