-- Reads the feed: all of it, or what publishing.lua has put in a follower's inbox.

local ERASURE = '^\147\5\196\8........\144$' -- how a record ends once an erased name has been taken out of it

-- Collects what other writers have changed, as packed lists of changes.
local function collector(me)
    local found, records, taken = {}, {}, {}

    local function record_at(position)
        records[position] = records[position] or call('HGET', meta, 'f' .. digits(position))
        return records[position]
    end

    -- The slice at `place`. Without one, or if the slices have moved, the whole record.
    local function take(position, place)
        local record = record_at(position)
        local writer, _, changes = record_parts(record)
        if place and (#record < changes or record:sub(-13):find(ERASURE)) then place = nil end
        local key = digits(position) .. (place or '')
        if writer == me or taken[key] then return end
        taken[key] = true
        if place then
            local start, size = struct.unpack('>I4I4', place)
            found[#found + 1] = {record:sub(changes + start, changes + start + size - 1)}
        else
            found[#found + 1] = record:sub(changes)
        end
    end

    return found, take, record_at
end

local function read_inbox(id, position, take)
    for _, inbox in ipairs({'n' .. id, 'n' .. EVERYONE}) do
        for _, name in ipairs(listed(inbox .. eight(position + 1), inbox .. '\255')) do
            take(struct.unpack('>I8', name, 10), name:sub(18))
        end
    end
end

-- Partitions that were not followed when these records were made have nothing of them in the inbox.
local function read_back(digests, position, take, record_at)
    if digests == '' then return end
    local wanted = {}
    for at = 1, #digests, 8 do wanted[digests:sub(at, at + 7)] = true end
    for later = position + 1, number('head') do
        local record = record_at(later)
        local _, marks = record_parts(record)
        for at = INDEX, marks - 1, SLICE_BYTES do
            local digest = record:sub(at, at + 7)
            if wanted[digest] or digest == EVERYONE then take(later, record:sub(at + 8, at + 15)) end
        end
    end
end

-- `since` is a position and its epoch, no later than `position`. The changes are false for a gap.
function query.news(position, seen_epoch, me, selective, added, late, since)
    local head, current = number('head'), epoch()
    local found, take, record_at = collector(me)
    local id, _, emptied = reader_row(me)
    if not reaches(position, seen_epoch, current) or (since and not reaches(since[1], since[2], current)) then
        found = false
    elseif selective and not (id and is_whole()) then
        found = false
    elseif selective and emptied <= position then
        read_inbox(id, position, take)
        read_back(added or '', position, take, record_at)
        if since then read_back(late, since[1], take, record_at) end
    else
        for at = (since and since[1] or position) + 1, head do take(at) end
    end
    return {head, current, (writer_row(me)), found}
end
