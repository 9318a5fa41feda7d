-- Runs the query that the first argument names. The reply is packed, which redis-py reads far faster than a list.

local given = cmsgpack.unpack(ARGV[1])
return cmsgpack.pack(query[given[1]](unpack(given, 2)) or false)
