"""Models that are not eager Python: each is replayed under the recorder."""
