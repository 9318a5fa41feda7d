-- Deletes ranges of rows. A script deletes one batch, and leaves a note of the rest for `delete_hidden`.
--
-- lists: 'h' and a start name a fence (see rows.lua). 'o', a head's name, its id and a position say that the log's
--        items up to there are orphans, which nothing leads to any more.

local BATCH = 200 -- rows, which take a few milliseconds
local ERASURES_KEPT = 7 * 86400 * 1e6
local budget = BATCH

-- Makes the shard if there is none. One that eviction has broken is emptied, since nothing in it could be erased whole.
local function ensure(shards, may_evict)
    if is_whole() then return end
    if header[3] or call('EXISTS', lists, bounds, page_ids) > 0 then
        if not may_evict then error({err = 'ERR a key of the store has been deleted or evicted; restore it'}) end
        local keys = call('HMGET', meta, 'keys', 'generation')
        drop_pages()
        call('UNLINK', meta)
        if keys[1] then call('HSET', meta, 'keys', keys[1], 'generation', keys[2]) end
    end
    header[3], header[4], era, fence_count = digits(microseconds()), false, 0, 0
    call('HSET', meta, 'created', header[3], 'format', FORMAT, 'shards', shards)
    create_pages()
end

local function unlist(low, high)
    local found = listed(low, high, BATCH)
    if #found > 0 then call('ZREM', lists, unpack(found)) end
end

-- Deletes the marks that are old, and those that a clock which was set back would come by a second time.
local function forget_erasures()
    local time = microseconds()
    unlist('x', 'x' .. eight(time - ERASURES_KEPT))
    unlist('x' .. eight(time + 1), 'y')
end

local function delete_items(name, id, through)
    local most = math.max(0, math.floor(budget))
    local found = names_between(item_name(id, 0), item_name(id, through + 1), most + 1)
    for at = 1, math.min(#found, most) do delete_item(found[at]) end
    budget = budget - #found
    if #found > most then call('ZADD', lists, 0, 'o' .. name .. eight(id) .. eight(through)) end
end

local function delete(name, row)
    delete_row(name, row)
    budget = budget - 1 - #row / 2 ^ 14
    if name:sub(1, 1) == 'l' then delete_items(name, select(2, struct.unpack(HEAD, row)), 2 ^ 52) end
end

-- Deletes a fence's rows while the budget lasts. Returns whether it has reached the end.
local function advance(fence)
    while fence.ranges[1] do
        local range = fence.ranges[1]
        for _, found in ipairs(names_between(range.low, range.high, math.max(0, math.ceil(budget)) + 1)) do
            if budget <= 0 then return false end
            local name = found:sub(1, 1) == 't' and found:sub(10) or found
            local row = get(name)
            if struct.unpack('>I8', row) < fence.era then delete(name, row) else budget = budget - 1 end
            range.low = found .. '\0'
        end
        table.remove(fence.ranges, 1)
    end
    return true
end

-- With no `fence`, takes one down.
local function save_fence(start, fence)
    if fence then
        call('HSET', meta, 'h' .. start, cmsgpack.pack(fence))
        fence_count = fence_count + call('ZADD', lists, 0, 'h' .. start)
    else
        call('HDEL', meta, 'h' .. start)
        fence_count = fence_count - call('ZREM', lists, 'h' .. start)
    end
    fence_eras[start] = nil
    call('HSET', meta, 'hiding', fence_count, 'era', digits(era))
end

-- Deletes the rows that the names with some prefixes are, or lead to.
local function delete_or_fence(start, prefixes)
    local fence = {era = era + 1, ranges = {}}
    for at, prefix in ipairs(prefixes) do fence.ranges[at] = {low = prefix, high = prefix .. '\255'} end
    if not advance(fence) then
        era = fence.era
        save_fence(start, fence)
    end
end

-- Deletes a batch of what is hidden at or below a path. Returns whether there may be more.
function query.delete_hidden(path)
    if not is_whole() then return false end
    while budget > 0 do
        local note = listed('h' .. path, 'h' .. path .. '\255', 1)[1] or listed('ol' .. path, 'ol' .. path .. '\255', 1)[1]
        if not note then break end
        budget = budget - 1
        if note:sub(1, 1) == 'h' then
            local fence = cmsgpack.unpack(call('HGET', meta, note))
            save_fence(note:sub(2), not advance(fence) and fence)
        else
            call('ZREM', lists, note)
            local id, through = struct.unpack('>I8I8', note, #note - 15)
            delete_items(note:sub(2, -17), id, through)
        end
    end
    save_rows()
    return budget <= 0
end
