"""L3 on Redis or Valkey, alone or in a cluster."""
