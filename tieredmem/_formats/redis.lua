-- One bounded step in moving a shard from format 1 to format 3. No Redis store had the number 2. It runs after the
-- store's own scripts for writing rows.
--
-- The first step leaves a string under the name of five of the old keys. So every script of a worker that is still
-- running fails before it has read or written anything. Until the last step, `migrating` in meta keeps the new scripts
-- away too. Each step between moves some rows from the old hash into pages.

local old_rows, old_names = PREFIX .. 'old rows', PREFIX .. 'old names'
local MOVED_TO = {data = old_rows, names = old_names, expiry = false, rank = false, writers = false}
local KEPT = {'created', 'shards', 'keys', 'generation', 'least_generation', 'issued', 'head'}
local ROWS, BYTES = 200, 2 ^ 20 -- in a step
local step = {}

function step.begin(may_evict)
    if (tonumber(header[1]) or 1) >= 3 then return false end
    -- A script that fails keeps what it has written, and nothing else needs these commands.
    for _, command in ipairs({{'TYPE', meta}, {'EXISTS', meta}, {'RENAME', meta, meta}, {'SET', meta, ''}}) do
        if not redis.acl_check_cmd(unpack(command)) then
            error({err = 'ERR this user may not move it to format 3; grant it +type +exists +rename +set'})
        end
    end
    if header[3] and not may_evict and call('EXISTS', PREFIX .. 'data', PREFIX .. 'names') < 2 then
        error({err = 'ERR a key of the store has been deleted or evicted; restore it'})
    end
    for name, new in pairs(MOVED_TO) do
        local old = PREFIX .. name
        if call('TYPE', old).ok ~= 'string' then
            if new and header[3] and call('EXISTS', old) == 1 then call('RENAME', old, new) else call('UNLINK', old) end
            call('SET', old, 'moved to format 3')
        end
    end
    if not header[3] then return false end -- the shard was never made, or has been evicted
    -- The feed, its followers, the claim and the sweeper's turn are all of workers that must now stop.
    local kept, fences = call('HMGET', meta, unpack(KEPT)), call('HGET', meta, 'fences') or '\144'
    call('UNLINK', meta)
    for at, field in ipairs(KEPT) do
        if kept[at] then call('HSET', meta, field, kept[at]) end
    end
    local least = number('least_generation') % 2 ^ 40 -- the rest said that it has a fence
    call('HSET', meta, 'format', 3, 'migrating', fences, 'tail', digits(number('head')), 'least_generation', least)
    create_pages()
    return false
end

-- Byte by byte: Lua's own comparison goes by the server's locale.
local function precedes(a, b)
    for at = 1, math.min(#a, #b) do
        local x, y = a:byte(at), b:byte(at)
        if x ~= y then return x < y end
    end
    return #a < #b
end

-- A fence of release 0.2 hid a range, but for the names that it listed after 'k'.
local function was_deleted(name, fences)
    for _, fence in ipairs(fences) do
        if not precedes(name, fence.low) and precedes(name, fence.high) then
            return not call('ZSCORE', old_names, 'k' .. name)
        end
    end
end

local function move(name, row, is_deleted)
    local kind = name:sub(1, 1)
    if kind == 'l' and is_deleted then
        call('ZADD', lists, 0, 'o' .. name .. row:sub(1, 8) .. eight(2 ^ 52))
    elseif not is_deleted then
        (kind == 'i' and put_item or put)(name, kind == 'l' and row .. eight(0) or row)
    end
end

-- Returns whether there may be more to do.
function step.advance()
    if not header[2] then return false end
    local fences, bytes = cmsgpack.unpack(header[2]), 0
    local found = call('ZRANGE', old_names, '[e', '(j', 'BYLEX', 'LIMIT', 0, ROWS)
    found = found[1] and found or call('ZRANGE', old_names, '[l', '(m', 'BYLEX', 'LIMIT', 0, ROWS)
    for _, name in ipairs(found) do
        local row = call('HGET', old_rows, name)
        if row then move(name, row, was_deleted(name, fences)) end
        call('HDEL', old_rows, name)
        call('ZREM', old_names, name)
        bytes = bytes + #(row or '')
        if bytes > BYTES then break end
    end
    save_rows()
    return #found > 0
end

function step.finish()
    call('UNLINK', old_rows, old_names)
    call('HDEL', meta, 'migrating')
    return false
end

local given = cmsgpack.unpack(ARGV[1])
return cmsgpack.pack(step[given[1]](given[2]))
