"""Durable state in SQLite: the schema, its migrations and the queries."""
