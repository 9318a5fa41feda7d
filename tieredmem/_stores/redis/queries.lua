-- What only reads.

function query.erasures(me, horizon, age, lineage)
    return {erasure_marks(me, horizon, age, lineage)}
end

function query.read(names)
    for at, name in ipairs(names) do names[at] = visible(name) end
    return names
end

-- The last name that was looked at if more may follow, and then the visible names and their rows in turn.
function query.range(low, high, limit, values, most_bytes)
    local names = names_between(low, high, limit)
    local page, size = {#names == limit and names[#names]}, 0
    for _, name in ipairs(names) do
        local row = get(name)
        size = size + #(row or '')
        if row and not hidden(name, row) then
            if not values and name:sub(1, 1) == 'e' then
                local tags, length = select(7, struct.unpack(ENTRY, row))
                row = row:sub(1, ENTRY_BYTES + 8 * tags + length)
            end
            page[#page + 1], page[#page + 2] = name, row
        end
        if size > most_bytes then
            page[1] = name
            break
        end
    end
    return page
end

function query.log(name, me, limit, after, before, reverse)
    local row, issued = visible(name), number('issued')
    local page = {issued, (writer_row(me)), row}
    if row and limit > 0 then
        local _, id, _, _, _, floor = struct.unpack(HEAD, row)
        local first, past = math.max(after, floor) + 1, math.min(before, issued + 1)
        for _, each in ipairs(first < past and names_between(item_name(id, first), item_name(id, past), limit, reverse) or {}) do
            page[#page + 1], page[#page + 2] = each, get(each) or ''
        end
    end
    return page
end

function query.candidates(limit, most_bytes)
    local found = {}
    for _, ranked in ipairs(names_between('R', 'S', limit)) do
        local row = most_bytes > 0 and get(ranked:sub(11))
        if row then found[#found + 1], most_bytes = {ranked:sub(11), row:sub(1, ENTRY_BYTES), #row}, most_bytes - #row end
    end
    return found
end

function query.expired(before, limit)
    local found = names_between('E', 'E' .. sortable(before) .. '\255', limit)
    for at, name in ipairs(found) do found[at] = name:sub(11) end
    return found
end

-- The bytes in use and the evictable ones, whether there is anything to sweep, who is sweeping, and `maxmemory`.
function query.survey(before)
    local from_the_future = listed('x' .. eight(microseconds() + 1), 'y', 1)
    local untidy = fence_count > 0 or #listed('o', 'p', 1) > 0 or #query.expired(before, 1) > 0 or #from_the_future > 0
    local most = replication and tonumber(call('INFO', 'memory'):match('maxmemory:(%d+)')) or 0
    return {number('bytes'), number('evictable'), untidy, sweeper(), most}
end

-- Looks at a stretch of the feed after a position. Returns the records, where it stopped, and the feed's head.
function query.records_naming(path, after, most_bytes)
    local found, at, head = {}, math.max(after, number('tail')), number('head')
    while at < head and most_bytes > 0 do
        at = at + 1
        local record = call('HGET', meta, 'f' .. digits(at))
        local _, _, changes = record_parts(record)
        if record:find(path, changes, true) then found[#found + 1] = {at, record:sub(changes)} end
        most_bytes = most_bytes - #record - 100
    end
    return {found, at, head}
end

function query.keys()
    return {number('generation'), call('HGET', meta, 'keys') or ''}
end

-- Some of the rings, and the cursor for the next.
function query.rings(within, cursor)
    local found, page = {}, call('HSCAN', writers, cursor, 'COUNT', 1000)
    local since = now() - within
    for at = 2, #page[2], 2 do
        local row = page[2][at]
        if #row > 32 and struct.unpack('>d', row, 25) > since then found[#found + 1] = row:sub(33) end
    end
    return {found, page[1]}
end
