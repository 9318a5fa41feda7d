-- One bounded step in moving a shard from format 1 to format 3. No Redis store had the number 2.
--
-- The first step gives five of the keys new names, and leaves a string under each old one. So every script of a worker
-- that is still running fails before it has read or written anything. Until the last step, `migrating` in meta keeps
-- the new scripts away too, and says where to go on.

local meta, data, names, _, rank = unpack(KEYS)
local call, BATCH = redis.call, 1000
local OLD_NAMES = {'data', 'names', 'expiry', 'rank', 'writers'}
local KEPT = {'created', 'shards', 'keys', 'generation', 'least_generation', 'issued', 'bytes', 'head'}
local step = {}

function step.begin()
    if (tonumber(call('HGET', meta, 'format')) or 1) >= 3 then return false end
    -- A script that fails keeps what it has written, and nothing else needs these commands.
    for _, command in ipairs({{'TYPE', data}, {'EXISTS', data}, {'RENAME', data, data}, {'SET', data, ''}}) do
        if not redis.acl_check_cmd(unpack(command)) then
            error({err = 'ERR this user may not move it to format 3; grant it +type +exists +rename +set'})
        end
    end
    for at, name in ipairs(OLD_NAMES) do
        local old = meta:sub(1, -#'meta' - 1) .. name
        if call('TYPE', old).ok ~= 'string' then
            if call('EXISTS', old) == 1 then call('RENAME', old, KEYS[at + 1]) end
            call('SET', old, 'moved to format 3')
        end
    end
    -- The feed, its followers, the claim and the sweeper's turn are all of workers that must now stop.
    local kept = call('HMGET', meta, unpack(KEPT))
    if not kept[1] then return false end -- the shard was never made, or has been evicted
    -- The fences move to another field. Release 0.2 would take the sweeper's turn for as long as it saw one.
    local fences = cmsgpack.unpack(call('HGET', meta, 'fences') or '\144')
    call('UNLINK', meta)
    for at, field in ipairs(KEPT) do
        if kept[at] then call('HSET', meta, field, kept[at]) end
    end
    for _, fence in ipairs(fences) do fence.record = nil end
    local least = (tonumber(call('HGET', meta, 'least_generation')) or 0) % 2 ^ 40 -- the rest said that it has a fence
    call('HSET', meta, 'format', 3, 'migrating', 0, 'tail', call('HGET', meta, 'head') or 0, 'least_generation', least,
        'hiding', cmsgpack.pack(fences), 'survivor', 'k')
    return false
end

local function drop_followers()
    for _, kind in ipairs({{'[b', '(c'}, {'[n', '(o'}, {'[r', '(s'}, {'[u', '(v'}}) do
        local found = call('ZRANGE', names, kind[1], kind[2], 'BYLEX', 'LIMIT', 0, BATCH)
        if #found > 0 then return call('ZREM', names, unpack(found)) end
    end
end

-- Release 0.1 swept entries without taking them off the list of a fence's survivors.
local function check_survivors()
    local found = call('ZRANGE', names, '(' .. call('HGET', meta, 'survivor'), '(l', 'BYLEX', 'LIMIT', 0, BATCH)
    for _, name in ipairs(found) do
        if call('HEXISTS', data, name:sub(2)) == 0 then call('ZREM', names, name) end
    end
    return #found > 0 and call('HSET', meta, 'survivor', found[#found])
end

local function count_evictable(done)
    local found, bytes = call('ZRANGE', rank, done, done + BATCH - 1), 0
    for _, field in ipairs(found) do
        local entry = field ~= '' and call('HGET', data, field)
        if entry then
            local tags = struct.unpack('>I2', entry, 41)
            bytes = bytes + #entry + (1 + tags) * (2 * #field + 150)
        end
    end
    call('HINCRBY', meta, 'evictable', string.format('%d', bytes))
    return #found > 0 and call('HSET', meta, 'migrating', done + #found)
end

-- Returns whether there may be more to do.
function step.advance()
    local done = tonumber(call('HGET', meta, 'migrating'))
    return done ~= nil and (drop_followers() or check_survivors() or count_evictable(done)) ~= false
end

function step.finish()
    call('HDEL', meta, 'migrating', 'survivor')
    return false
end

return cmsgpack.pack(step[cmsgpack.unpack(ARGV[1])[1]]())
