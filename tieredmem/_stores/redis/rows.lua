-- What the pages hold. These names have values:
--
-- 'e' and an address: an entry. That is its era, version, expiry, importance, stale time and rank (NaN for none), the
--     number of its tags and the length of its notes, the tags' marks, the notes, and the value.
-- 'l' and an address: a log's head. That is its era, id, version, size and expiry, and how far it has been trimmed.
-- 'i', a log's id and a position: an item.
--
-- These have none, and end in the name of an entry or a head:
--
-- 't' and a tag's mark; 'E' and when it may be swept; 'R' and its rank.
--
-- A large erase, clear or invalidation only puts up a fence, which hides rows until batches have deleted them. Each
-- starts a new era, and hides only the rows of earlier ones. The field of a fence in meta is 'h' and the start of the
-- addresses that it covers; for a tag, '\255' and its mark follow.

local ENTRY, ENTRY_BYTES, HEAD = '>I8c8ddddI2I4', 54, '>I8I8I8I8dI8'
local era, fence_count = tonumber(header[6]) or 0, tonumber(header[5]) or 0
local fence_eras = {}

local function item_name(log, position)
    return 'i' .. struct.pack('>I8I8', log, position)
end

-- Bytes that sort as the numbers do.
local function sortable(value)
    return value >= 0 and struct.pack('>Bd', 1, math.abs(value)) or struct.pack('>Bd', 0, -1 / value)
end

local function fence_era(start)
    if not fence_eras[start] then
        local fence = call('HGET', meta, 'h' .. start)
        fence_eras[start] = fence and cmsgpack.unpack(fence).era or 0
    end
    return fence_eras[start]
end

local function hidden(name, row)
    if fence_count == 0 or name:byte(2) == 255 then return false end -- a lease is below no namespace
    local born, last = struct.unpack('>I8', row), name:byte(2) == 0 and 1 or name:find('\0\0', 2, true)
    local at, own = 1, name:sub(2, last + 1)
    while at <= last do
        if fence_era(name:sub(2, at)) > born then return true end
        at = name:find('\0', at + 1, true)
    end
    local tags = name:sub(1, 1) == 'e' and select(7, struct.unpack(ENTRY, row)) or 0
    for mark = ENTRY_BYTES + 1, ENTRY_BYTES + 8 * tags, 8 do
        if fence_era(own .. '\255' .. row:sub(mark, mark + 7)) > born then return true end
    end
    return fence_era(own) > born
end

local function visible(name)
    local row = get(name)
    return row and not hidden(name, row) and row
end
