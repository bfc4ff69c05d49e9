"""The protocols between processes. A module here imports only what its own protocol needs."""
