"""The asynchronous shell round the engine: requests in, commit, then replies and launches."""
