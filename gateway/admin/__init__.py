"""The admin port: probes, metrics, the API and the console."""
