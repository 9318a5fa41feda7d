-- Adds a record to the feed, and points the followers of its partitions at their slices of it.
--
-- A record's index has, for each slice, the digest of a partition and where its changes lie. Wide changes have the
-- digest EVERYONE.
--
-- meta:  'p' and a digest give the ids of its followers.
-- lists: 'n', a follower's id, a position and a slice's place make up that follower's inbox; EVERYONE has one too.

local RECORD_BYTES = 100

-- Each is a record, or ''. The feed is cut down to `room` bytes.
-- The follower with the id `own` is not told of those that have a writer.
local function publish(records, own, room)
    local state = call('HMGET', meta, 'head', 'tail', 'feed_bytes')
    local head, tail, kept = tonumber(state[1]) or 0, tonumber(state[2]) or 0, tonumber(state[3]) or 0
    for _, record in ipairs(records) do
        if record ~= '' then
            head, kept = head + 1, kept + #record + RECORD_BYTES
            call('HSET', meta, 'f' .. digits(head), record)
            local position, skipped = eight(head), record:sub(1, 8) ~= EVERYONE and own
            local _, marks = record_parts(record)
            for at = INDEX, marks - 1, SLICE_BYTES do
                local digest = record:sub(at, at + 7)
                local followers = digest == EVERYONE and EVERYONE or call('HGET', meta, 'p' .. digest) or ''
                for start = 1, #followers, 8 do
                    local id = followers:sub(start, start + 7)
                    if id ~= skipped then call('ZADD', lists, 0, 'n' .. id .. position .. record:sub(at + 8, at + 15)) end
                end
            end
        end
    end
    local first = tail
    while kept > room and tail < head - 1 do
        tail = tail + 1
        kept = kept - call('HSTRLEN', meta, 'f' .. digits(tail)) - RECORD_BYTES
        call('HDEL', meta, 'f' .. digits(tail))
    end
    if tail > first then call('ZREMRANGEBYLEX', lists, '[n' .. EVERYONE, '(n' .. EVERYONE .. eight(tail + 1)) end
    call('HSET', meta, 'head', digits(head), 'tail', digits(tail), 'feed_bytes', digits(kept))
end
