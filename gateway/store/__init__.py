"""Where records live. Stores apply changes atomically and hold no policy."""
