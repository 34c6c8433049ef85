"""From a YAML file or from flags to resolved routes."""
