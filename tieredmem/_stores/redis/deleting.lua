-- Deletes entries and logs. Of a large range a script deletes one batch, and puts a fence around the rest.

local BATCH = 1000 -- fields, which take a few milliseconds
local MOST_FENCES = 64 -- every read looks at each, so beyond these a range is deleted at once
local ERASURES_KEPT = 7 * 86400 * 1e6
local grown, evictable_grown, fences_changed = 0, 0, false

local function footprint(field, length)
    return 2 * #field + length + 150
end

-- Adds an entry to the counts of bytes, or with a sign of -1, takes it out of them.
local function count_entry(field, entry, sign)
    local _, _, _, _, its_rank, tags = struct.unpack(ENTRY, entry)
    local bytes = sign * (footprint(field, #entry) + tags * footprint(field, 0))
    grown = grown + bytes
    if its_rank == its_rank then evictable_grown = evictable_grown + bytes end
end

-- Deletes the marks that are old, and those that a clock which was set back would come by a second time.
local function forget_erasures()
    local time = microseconds()
    call('ZREMRANGEBYLEX', names, '[x', '(x' .. eight(time - ERASURES_KEPT))
    call('ZREMRANGEBYLEX', names, '[x' .. eight(time + 1), '(y')
end

local function unindex(field, entry)
    local _, expires, _, _, its_rank, tags = struct.unpack(ENTRY, entry)
    if expires < NEVER then call('ZREM', expiry, field) end
    if its_rank == its_rank then call('ZREM', rank, field) end
    for at = ENTRY_BYTES + 1, ENTRY_BYTES + 8 * tags, 8 do call('ZREM', names, 't' .. entry:sub(at, at + 7) .. field) end
    count_entry(field, entry, -1)
end

local function unname(field)
    call('HDEL', data, field)
    call('ZREM', names, field)
    if fences[1] then call('ZREM', names, 'k' .. field) end
end

local function delete(field)
    local entry = call('HGET', data, field)
    if entry then
        unindex(field, entry)
        unname(field)
    end
end

local function delete_item(field)
    grown = grown - footprint(field, call('HSTRLEN', data, field))
    unname(field)
end

local function log_head(field)
    local found = call('HGET', data, field)
    if not found then return 0, 0, NEVER end
    local id, _, size, expires = struct.unpack(HEAD, found)
    return id, size, expires
end

-- Takes a log away, and returns the bounds of its items, which nothing leads to any more.
local function behead(field)
    local id = log_head(field)
    unname(field)
    call('ZREM', expiry, field)
    return item_field(id, 0), item_field(id + 1, 0)
end

local budget, delete_or_fence = 0, nil

local function delete_any(field, start)
    local kind = field:sub(1, 1)
    if kind == 'l' then
        local low, high = behead(field)
        return delete_or_fence(low, high, start)
    end
    (kind == 'e' and delete or delete_item)(field)
end

-- Deletes all but the survivors in a fence's range, and moves its lower bound up. Returns whether it reached the end.
local function advance(fence)
    repeat
        local fields = between(fence.low, fence.high, math.max(1, math.min(budget + 1, 200)))
        for _, field in ipairs(fields) do
            if budget <= 0 then return false end
            budget, fence.low = budget - 1, field .. '\0'
            if not (fences[1] and call('ZSCORE', names, 'k' .. field)) then
                delete_any(field, fence.start)
            elseif not fence_over(field, fence) then
                call('ZREM', names, 'k' .. field)
            end
        end
    until #fields == 0
    return true
end

-- `start` is that of the paths that are being deleted.
function delete_or_fence(low, high, start)
    local fence = {low = low, high = high, start = start}
    call('ZREMRANGEBYLEX', names, '[k' .. low, '(k' .. high)
    if #fences >= MOST_FENCES then budget = NEVER end
    if not advance(fence) then fences[#fences + 1], fences_changed = fence, true end
end

local function save_deletions()
    if grown ~= 0 then call('HINCRBY', meta, 'bytes', digits(grown)) end
    if evictable_grown ~= 0 then call('HINCRBY', meta, 'evictable', digits(evictable_grown)) end
    if fences_changed then call('HSET', meta, 'hiding', cmsgpack.pack(fences)) end
end
