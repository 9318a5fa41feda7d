-- Keeps the set of partitions that each reader follows, as digests.
--
-- meta:  'w' and a writer give its READER row. A set that starts afresh gets a new id, from 'followers'.
-- lists: 'r', an id and a digest list a set; 'u', a time, an id and a writer say when that set lapses.

local LAPSED_BATCH = 500

local function without_follower(followers, id)
    for at = 1, #followers, 8 do
        if followers:sub(at, at + 7) == id then return followers:sub(1, at - 1) .. followers:sub(at + 8) end
    end
    return followers
end

local function unfollow(id, digest)
    if call('ZREM', lists, 'r' .. id .. digest) == 0 then return end
    local others = without_follower(call('HGET', meta, 'p' .. digest) or '', id)
    if others == '' then call('HDEL', meta, 'p' .. digest) else call('HSET', meta, 'p' .. digest, others) end
end

local function follow(id, digest)
    if call('ZADD', lists, 0, 'r' .. id .. digest) == 1 then
        call('HSET', meta, 'p' .. digest, (call('HGET', meta, 'p' .. digest) or '') .. id)
    end
end

local function retire(writer)
    local id, lapses = reader_row(writer)
    if not id then return end
    call('HDEL', meta, 'w' .. writer)
    call('ZREM', lists, 'u' .. eight(lapses) .. id .. writer)
    call('ZADD', lists, 0, 'u' .. eight(0) .. id .. writer)
end

-- Deletes a batch of the sets that have lapsed. Returns whether there may be more.
function query.delete_lapsed()
    local left = LAPSED_BATCH
    for _, name in ipairs(listed('u', 'u' .. eight(math.floor(now())), left)) do
        local id, writer = name:sub(10, 17), name:sub(18)
        if reader_row(writer) == id then call('HDEL', meta, 'w' .. writer) end
        local followed = listed('r' .. id, 'r' .. id .. ('\255'):rep(9), left)
        for _, each in ipairs(followed) do unfollow(id, each:sub(10)) end
        left = left - #followed - 1
        if left <= 0 then return true end
        local unheard = listed('n' .. id, 'n' .. id .. '\255', left)
        if #unheard > 0 then call('ZREM', lists, unpack(unheard)) end
        left = left - #unheard
        if left <= 0 then return true end
        call('ZREM', lists, name)
    end
    return false
end

-- A poll that also changes the set, renews it for `lasts` seconds, and empties the inbox of what has been heard.
function query.follow(position, seen_epoch, me, added, late, since, dropped, afresh, poll, lasts, shards, may_evict)
    ensure(shards, may_evict)
    local id, lapses, emptied, last_poll = reader_row(me)
    if id and poll < last_poll then error({err = 'ERR a later poll has overtaken this one'}) end -- nobody waits for it
    if afresh and poll ~= last_poll then -- a second copy must not throw away the inbox of the first
        retire(me)
        id, lapses, emptied = eight(call('HINCRBY', meta, 'followers', 1)), 0, 0
    end
    if id then
        for at = 1, #dropped, 8 do unfollow(id, dropped:sub(at, at + 7)) end
        local wanted = added .. late
        for at = 1, #wanted, 8 do follow(id, wanted:sub(at, at + 7)) end
        if reaches(position, seen_epoch, epoch()) then emptied = math.max(emptied, position) end
        call('ZREMRANGEBYLEX', lists, '[n' .. id, '(n' .. id .. eight(emptied + 1))
        call('ZREM', lists, 'u' .. eight(lapses) .. id .. me)
        lapses = math.floor(now() + lasts)
        call('ZADD', lists, 0, 'u' .. eight(lapses) .. id .. me)
        call('HSET', meta, 'w' .. me, struct.pack(READER, id, lapses, emptied, poll))
    end
    local page = query.news(position, seen_epoch, me, true, added, late, since)
    page[5] = query.delete_lapsed()
    return page
end
