-- The format, the number of shards, and whether a migration is under way. Every format keeps these in the same place.

return cmsgpack.pack(redis.call('HMGET', KEYS[1], 'format', 'shards', 'migrating'))
