-- Writes and deletes single rows, and keeps the names that lead to them and the counts of bytes.

local grown, evictable_grown = 0, 0

local function footprint(name, length)
    return 2 * #name + length + 150
end

-- When it may be swept.
local function due(name, row)
    if name:sub(1, 1) == 'l' then return (select(5, struct.unpack(HEAD, row))) end
    local _, _, expires, _, stale = struct.unpack(ENTRY, row)
    return expires + stale
end

-- Applies `change` to each name that leads to a row, and counts the row's bytes with `sign`.
local function index(name, row, change, sign)
    local time = due(name, row)
    if time < NEVER then change('E' .. sortable(time) .. name) end
    if name:sub(1, 1) == 'l' then return end
    local _, _, _, _, _, rank, tags = struct.unpack(ENTRY, row)
    local bytes = sign * (footprint(name, #row) + tags * footprint(name, 0))
    for at = ENTRY_BYTES + 1, ENTRY_BYTES + 8 * tags, 8 do change('t' .. row:sub(at, at + 7) .. name) end
    if rank == rank then
        change('R' .. sortable(rank) .. name)
        evictable_grown = evictable_grown + bytes
    end
    grown = grown + bytes
end

-- Stores an entry or a head, which is given without its era.
local function put(name, rest)
    local earlier, row = get(name), eight(era) .. rest
    if earlier then index(name, earlier, remove, -1) end
    add(name, row, earlier)
    index(name, row, add, 1)
end

local function delete_row(name, row)
    index(name, row, remove, -1)
    remove(name, #row)
end

local function put_item(name, item)
    add(name, item)
    grown = grown + footprint(name, #item)
end

local function delete_item(name)
    local length = call('HSTRLEN', page_of(name).values, name)
    remove(name, length)
    grown = grown - footprint(name, length)
end

local function save_rows()
    save_pages()
    if grown ~= 0 then call('HINCRBY', meta, 'bytes', digits(grown)) end
    if evictable_grown ~= 0 then call('HINCRBY', meta, 'evictable', digits(evictable_grown)) end
end
