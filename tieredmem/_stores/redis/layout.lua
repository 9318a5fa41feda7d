-- A shard is six keys in one slot, which `scripts.py` names. Each always exists, so a slot that is half moved answers
-- TRYAGAIN rather than running a script on some of them.
--
-- meta:    a hash of counters, the record of keys, and the feed: 'f' and a position give the writer, marks and changes.
-- data:    a hash. 'e' and an address give an entry, 'l' and an address a log's head, and 'i', the log's id and a
--          position an item.
-- names:   the fields of data in order; and 't', a tag's mark and an entry's field.
--          'x' leads an erasure's time, the digest of its path and its writer.
-- expiry, rank: fields of data by score.
-- writers: a hash of each writer's last commit.
--
-- An entry is its version (8 bytes), expiry, importance, stale time and rank (NaN for none), the number of its tags and
-- the length of its notes, the tags' marks, the notes, and the value.
--
-- publishing.lua, following.lua and deleting.lua keep further fields in meta and names.

local meta, data, names, expiry, rank, writers = unpack(KEYS)
local call, NEVER = redis.call, math.huge
local ENTRY, ENTRY_BYTES, HEAD, WRITER = '>c8ddddI2I4', 46, '>I8I8I8d', '>I8I8I8d'
local query = {} -- what dispatch.lua can run

local function number(field)
    return tonumber(call('HGET', meta, field)) or 0
end

-- As digits: Lua would write a large number with an exponent.
local function digits(value)
    return string.format('%d', value)
end

local function now()
    local time = call('TIME')
    return time[1] + time[2] / 1e6
end

-- A primary that has been demoted keeps its connections, and would answer from its copy.
local replication = call('INFO', 'replication')
if not replication:find('role:master', 1, true) then return redis.error_reply('READONLY the server is a replica') end

local header = call('HMGET', meta, 'format', 'migrating', 'hiding')
if (tonumber(header[1]) or FORMAT) > FORMAT then
    local cause = 'it has format ' .. header[1] .. ', and this release reads up to format ' .. FORMAT
    return redis.error_reply('ERR ' .. cause .. '; upgrade tieredmem')
elseif (tonumber(header[1]) or FORMAT) < FORMAT or header[2] then
    return redis.error_reply('ERR a shard has yet to be moved to format ' .. FORMAT .. '; open the store again')
end

-- The replication id changes at a restart and at a failover, either of which may have rewound the data.
local function epoch()
    return string.match(replication, 'master_replid:(%x+)') .. (call('HGET', meta, 'created') or '')
end

local function reaches(position, seen_epoch, current_epoch)
    return seen_epoch == current_epoch and position >= number('tail') and position <= number('head')
end

local function item_field(log, position)
    return 'i' .. struct.pack('>I8I8', log, position)
end

local function writer_row(writer)
    local row = call('HGET', writers, writer)
    if not row then return 0, 0, 0 end
    return struct.unpack(WRITER, row)
end

local function eight(value)
    return struct.pack('>I8', value)
end

local function between(low, high, most)
    return call('ZRANGE', names, '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', 0, most or -1)
end

-- Byte by byte: Lua's own comparison goes by the server's locale.
local function precedes(a, b)
    for at = 1, math.min(#a, #b) do
        local x, y = a:byte(at), b:byte(at)
        if x ~= y then return x < y end
    end
    return #a < #b
end

-- A fence hides the fields from `low` up to `high` until they have been deleted. Those written since it was put up are
-- its survivors, which names lists after 'k'.
local fences = cmsgpack.unpack(header[3] or '\144')

-- How many are there of the three keys that make no sense apart.
local function vital_keys()
    return call('HEXISTS', meta, 'created') + call('HEXISTS', data, '') + (call('ZSCORE', names, '') and 1 or 0)
end

-- Makes the shard if there is none. One that eviction has broken is emptied, since nothing in it could be erased whole.
local function ensure(shards, may_evict)
    local found = vital_keys()
    if found == 3 then return end
    if found > 0 then
        if not may_evict then error({err = 'ERR a key of the store has been deleted or evicted; restore it'}) end
        local keys = call('HMGET', meta, 'keys', 'generation')
        call('UNLINK', meta, data, names, expiry, rank)
        fences = {}
        if keys[1] then call('HSET', meta, 'keys', keys[1], 'generation', keys[2]) end
    end
    call('HSET', meta, 'created', digits(now() * 1e6), 'format', FORMAT, 'shards', shards)
    call('HSET', data, '', '')
    call('HSET', writers, '', '')
    call('ZADD', names, 0, '')
    call('ZADD', expiry, '+inf', '')
    call('ZADD', rank, '+inf', '')
end

local function fence_over(field, except)
    for _, fence in ipairs(fences) do
        if fence ~= except and not precedes(field, fence.low) and precedes(field, fence.high) then return fence end
    end
end

local function hidden(field)
    return fences[1] and fence_over(field) and not call('ZSCORE', names, 'k' .. field)
end

local function visible(field)
    return not hidden(field) and call('HGET', data, field)
end

local EVERYONE = eight(0)

-- A record of the feed is this header (its writer, how many slices it has, and the length of its marks), an index of
-- the slices, the marks, and the changes. Returns the writer, and where the last three start.
local INDEX, SLICE_BYTES = 17, 16

local function record_parts(record)
    local writer, slices, mark_bytes = struct.unpack('>c8I4I4', record)
    local marks = INDEX + SLICE_BYTES * slices
    return writer, marks, marks + mark_bytes
end

local function microseconds()
    local time = call('TIME')
    return time[1] * 1e6 + time[2]
end

-- The time, and the marks of other writers' erasures since a horizon (see `clocks.py`), of the paths whose digests are
-- in `lineage`.
local function erasure_marks(me, horizon, age, lineage)
    local time, marks = microseconds(), {}
    local since = math.max(0, math.min(horizon, time - age))
    for _, name in ipairs(between('x' .. eight(since + 1), 'x' .. eight(time + 1))) do
        local at, digest, writer = name:sub(2, 9), name:sub(10, 17), name:sub(18)
        if writer ~= me and lineage:find(digest, 1, true) then marks[#marks + 1] = digest .. at end
    end
    return time, marks
end

-- The id under which a reader follows partitions; when that lapses; the position up to which its inbox has been
-- emptied; and the number of the last poll that changed any of this.
local READER = '>c8I8I8I8'

local function reader_row(writer)
    local row = call('HGET', meta, 'w' .. writer)
    if row then return struct.unpack(READER, row) end
end

local function sweeper()
    return number('sweeping_until') > now() and call('HGET', meta, 'sweeper')
end
