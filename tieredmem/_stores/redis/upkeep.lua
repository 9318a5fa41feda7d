-- What writes, other than commits and polls.

function query.create(shards, may_evict)
    ensure(shards, may_evict)
    return call('HMGET', meta, 'format', 'shards', 'migrating')
end

-- A write for WAITAOF to wait for. Returns the epoch, which tells whether the server still has what it had.
function query.sync()
    call('HINCRBY', meta, 'syncs', 1)
    return epoch()
end

-- Takes or renews the turn to sweep, or with no seconds, gives it up. Returns whether it was free or ours.
function query.take_turn(me, seconds)
    if (sweeper() or me) ~= me then return false end
    call('HSET', meta, 'sweeper', me, 'sweeping_until', string.format('%.6f', seconds > 0 and now() + seconds or 0))
    if seconds > 0 then query.delete_hidden('') end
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

-- Each writer that leaves looks at some of the others, and so the rows of old ones go faster than new ones come.
function query.leave(me, kept_for, as_sweeper)
    retire(me)
    if sweeper() == as_sweeper then query.take_turn(as_sweeper, 0) end
    local own, since = call('HGET', writers, me), now() - kept_for
    if own then call('HSET', writers, me, own:sub(1, 32)) end
    local rows = call('HRANDFIELD', writers, BATCH, 'WITHVALUES')
    for at = 1, #rows, 2 do
        if struct.unpack('>d', rows[at + 1], 25) < since then call('HDEL', writers, rows[at]) end
    end
    return query.delete_lapsed()
end

function query.rewrite(rewrites)
    for _, each in ipairs(is_whole() and rewrites or {}) do
        local name, position, old, new = unpack(each)
        local row = visible(name)
        if row and position then
            name = item_name(select(2, struct.unpack(HEAD, row)), position)
            row = get(name)
        end
        if row and row:sub(-#old) == old and position then
            delete_item(name)
            put_item(name, row:sub(1, -#old - 1) .. new)
        elseif row and row:sub(-#old) == old then
            put(name, row:sub(9, -#old - 1) .. new)
        end
    end
    save_rows()
end
