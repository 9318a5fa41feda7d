-- Format 1. A shard is six keys in one slot. Each always exists, so a slot that is half moved answers TRYAGAIN rather
-- than running a script on some of them.
--
-- meta:    a hash of counters, the record of keys, and the feed: 'f' and a position give the writer, marks and changes.
-- data:    a hash. 'e' and an address give an entry, 'l' and an address a log's head, and 'i', the log's id and a
--          position an item.
-- names:   the fields of data in order; and 't', a tag's mark and an entry's field.
-- expiry, rank: fields of data by score.
-- writers: a hash of each writer's last commit.
--
-- An entry is its version (8 bytes), expiry, importance, stale time and rank (NaN for none), the number of its tags and
-- their length, their marks, the tags, and the value.

local meta, data, names, expiry, rank, writers = unpack(KEYS)
local call, NEVER = redis.call, math.huge
local ENTRY, ENTRY_BYTES, HEAD, WRITER = '>c8ddddI2I4', 46, '>I8I8I8d', '>I8I8I8d'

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

-- The replication id changes at a restart and at a failover, either of which may have rewound the data.
local function epoch()
    return string.match(call('INFO', 'replication'), 'master_replid:(%x+)') .. (call('HGET', meta, 'created') or '')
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

local function create(shards)
    if call('HSETNX', meta, 'created', digits(now() * 1e6)) == 1 then
        call('HSET', meta, 'format', 1, 'shards', shards)
        call('HSET', data, '', '')
        call('HSET', writers, '', '')
        call('ZADD', names, 0, '')
        call('ZADD', expiry, '+inf', '')
        call('ZADD', rank, '+inf', '')
    end
end
