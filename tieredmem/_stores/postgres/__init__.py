"""L3 on PostgreSQL."""
