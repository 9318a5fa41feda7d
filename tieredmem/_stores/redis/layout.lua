-- A shard's keys are all in one slot. `scripts.py` names those that a script is given:
--
-- meta:     a hash of counters, the record of keys, and the feed: 'f' and a position give the writer, marks and changes.
-- lists:    a sorted set of short names. 'x' leads an erasure's time, the digest of its path and its writer.
-- writers:  a hash of each writer's last commit.
-- bounds, page_ids: the directory of the pages that hold all else. See pages.lua.
-- One more key never exists. So while the slot is being moved, the server answers TRYAGAIN, and no script runs beside
-- only some of the pages.
--
-- publishing.lua, following.lua and deleting.lua keep further fields in meta and lists.

local meta, lists, writers, bounds, page_ids = unpack(KEYS)
local call, NEVER = redis.call, math.huge
local PREFIX = meta:sub(1, -#'meta' - 1)
local WRITER = '>I8I8I8d'
local query = {} -- what dispatch.lua can run

local header = call('HMGET', meta, 'format', 'migrating', 'created', 'broken', 'hiding', 'era')

local function number(field)
    return tonumber(call('HGET', meta, field)) or 0
end

-- As digits: Lua would write a large number with an exponent.
local function digits(value)
    return string.format('%d', value)
end

local function eight(value)
    return struct.pack('>I8', value)
end

local function microseconds()
    local time = call('TIME')
    return time[1] * 1e6 + time[2]
end

local function now()
    return microseconds() / 1e6
end

local function listed(low, high, most)
    return call('ZRANGE', lists, '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', 0, most or -1)
end

local function is_whole()
    return header[3] and not header[4] and call('EXISTS', lists, bounds, page_ids) == 3
end
