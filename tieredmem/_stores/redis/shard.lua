-- Checks that this is a primary and a shard of our format, and reads what every kind of script needs of it.

-- A primary that has been demoted keeps its connections, and would answer from its copy. The replication id changes at
-- a restart and at a failover, either of which may have rewound the data. A user who may not ask passes a stand-in.
local replication = ARGV[2] == '' and call('INFO', 'replication')
if replication and not replication:find('role:master', 1, true) then
    return redis.error_reply('READONLY the server is a replica')
end

if (tonumber(header[1]) or FORMAT) > FORMAT then
    local cause = 'it has format ' .. header[1] .. ', and this release reads up to format ' .. FORMAT
    return redis.error_reply('ERR ' .. cause .. '; upgrade tieredmem')
elseif (tonumber(header[1]) or FORMAT) < FORMAT or header[2] then
    return redis.error_reply('ERR a shard has yet to be moved to format ' .. FORMAT .. '; open the store again')
end

local function epoch()
    return (replication and string.match(replication, 'master_replid:(%x+)') or ARGV[2]) .. (header[3] or '')
end

local function reaches(position, seen_epoch, current_epoch)
    return seen_epoch == current_epoch and position >= number('tail') and position <= number('head')
end

local function writer_row(writer)
    local row = call('HGET', writers, writer)
    if not row then return 0, 0, 0 end
    return struct.unpack(WRITER, row)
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

-- The time, and the marks of other writers' erasures since a horizon (see `clocks.py`), of the paths whose digests are
-- in `lineage`.
local function erasure_marks(me, horizon, age, lineage)
    local time, marks = microseconds(), {}
    local since = math.max(0, math.min(horizon, time - age))
    for _, name in ipairs(listed('x' .. eight(since + 1), 'x' .. eight(time + 1))) do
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
