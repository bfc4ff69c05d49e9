"""Which job starts when, and where. It knows jobs only as tickets, and nodes only as numbers."""
