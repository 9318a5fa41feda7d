-- What writes, other than commits and polls.

function query.create(shards, may_evict)
    ensure(shards, may_evict)
    return call('HMGET', meta, 'format', 'shards', 'migrating')
end

-- Deletes a batch of what is fenced at or below a path. Returns whether there is more.
function query.delete_fenced(path)
    local function next_fence()
        for at, fence in ipairs(fences) do
            if fence.start:sub(1, #path) == path then return fence, at end
        end
    end
    budget = BATCH / 4 -- every other write waits for one of these, as long as the deletion lasts
    while budget > 0 and next_fence() do
        local fence, at = next_fence()
        fences_changed = true
        if advance(fence) then table.remove(fences, at) end
    end
    save_deletions()
    return next_fence() ~= nil
end

-- Takes or renews the turn to sweep, or with no seconds, gives it up. Returns whether it was free or ours.
function query.take_turn(me, seconds)
    if (sweeper() or me) ~= me then return false end
    call('HSET', meta, 'sweeper', me, 'sweeping_until', string.format('%.6f', seconds > 0 and now() + seconds or 0))
    if seconds > 0 then query.delete_fenced('') end
    forget_erasures()
    return true
end

function query.replace_records(changed)
    local all = true
    for _, each in ipairs(changed) do
        local field, old, new = 'f' .. digits(each[1]), each[2], each[3]
        local record = call('HGET', meta, field) or ''
        if record:sub(-#old) == old then
            call('HSET', meta, field, record:sub(1, -#old - 1) .. new)
            call('HINCRBY', meta, 'feed_bytes', #new - #old)
        else
            all = false
        end
    end
    return all
end

function query.swap_keys(old, new)
    if (call('HGET', meta, 'keys') or '') ~= old then return 0 end
    call('HSET', meta, 'keys', new)
    return call('HINCRBY', meta, 'generation', 1)
end

-- Takes a copy of the record of keys, if it is newer. Returns whether this shard's is now as new as it has to be.
function query.copy_keys(generation, keys)
    local least = number('least_generation')
    if generation > number('generation') then call('HSET', meta, 'keys', keys, 'generation', generation) end
    if generation > least then call('HSET', meta, 'least_generation', generation) end
    return number('generation') >= least
end

function query.leave(me, kept_for, as_sweeper)
    retire(me)
    if sweeper() == as_sweeper then query.take_turn(as_sweeper, 0) end
    local rows = call('HGETALL', writers)
    for at = 1, #rows, 2 do
        if rows[at] == me then
            call('HSET', writers, me, rows[at + 1]:sub(1, 32))
        elseif rows[at] ~= '' and struct.unpack('>d', rows[at + 1], 25) < now() - kept_for then
            call('HDEL', writers, rows[at])
        end
    end
    return query.delete_lapsed()
end

function query.rewrite(rewrites)
    for _, each in ipairs(rewrites) do
        local field, position, old, new = unpack(each)
        local found = call('HGET', data, field)
        if found and position then
            field = item_field(struct.unpack(HEAD, found), position)
            found = call('HGET', data, field)
        end
        if found and found:sub(-#old) == old then
            call('HSET', data, field, found:sub(1, -#old - 1) .. new)
            call('HINCRBY', meta, 'bytes', #new - #old)
            if call('ZSCORE', rank, field) then call('HINCRBY', meta, 'evictable', #new - #old) end
        end
    end
end
