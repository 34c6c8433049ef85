"""Reading requests and answers: bodies, keys, fingerprints and batches. No I/O."""
