-- What only reads.

function query.erasures(me, horizon, age, lineage)
    return {erasure_marks(me, horizon, age, lineage)}
end

function query.read(fields)
    for at, field in ipairs(fields) do fields[at] = visible(field) end
    return fields
end

-- A fence is stepped over, so that a listing costs no more for what it hides.
local function visible_between(low, high, limit)
    if not fences[1] then return between(low, high, limit) end
    local found = {}
    while #found < limit do
        local fields = between(low, high, limit - #found)
        if #fields == 0 then break end
        for _, field in ipairs(fields) do
            local fence = fence_over(field)
            if fence then
                low = precedes(fence.high, high) and fence.high or high
                for _, name in ipairs(between('k' .. field, 'k' .. low, limit - #found)) do
                    found[#found + 1] = name:sub(2)
                    low = name:sub(2) .. '\0'
                end
                break
            end
            found[#found + 1], low = field, field .. '\0'
        end
    end
    return found
end

-- Fields and values in turn, after whether more may follow.
function query.range(low, high, limit, values, most_bytes)
    local fields = call('HEXISTS', data, '') == 1 and visible_between(low, high, limit) or {}
    local page, size = {#fields == limit and 1 or 0}, 0
    for _, field in ipairs(fields) do
        local found = call('HGET', data, field)
        if not values and field:sub(1, 1) == 'e' then
            local _, _, _, _, _, tags, length = struct.unpack(ENTRY, found)
            found = found:sub(1, ENTRY_BYTES + 8 * tags + length)
        end
        page[#page + 1], page[#page + 2], size = field, found, size + #found
        if values and size > most_bytes then
            page[1] = 1
            break
        end
    end
    return page
end

function query.log(field, me, limit, after, before, reverse)
    local found, issued = visible(field), number('issued')
    local page = {issued, (writer_row(me)), found}
    if found and after < issued then
        local id = struct.unpack(HEAD, found)
        local low, high = '(' .. item_field(id, after), '(' .. item_field(id, math.min(before, issued + 1))
        local fields = reverse and call('ZRANGE', names, high, low, 'BYLEX', 'REV', 'LIMIT', 0, limit)
            or call('ZRANGE', names, low, high, 'BYLEX', 'LIMIT', 0, limit)
        for _, each in ipairs(fields) do page[#page + 1], page[#page + 2] = each, call('HGET', data, each) end
    end
    return page
end

function query.candidates(limit)
    local found = {}
    for _, field in ipairs(call('ZRANGE', rank, '-inf', '(+inf', 'BYSCORE', 'LIMIT', 0, limit)) do
        local entry = call('HGET', data, field)
        if entry then found[#found + 1] = {field, entry:sub(1, ENTRY_BYTES), #entry} end
    end
    return found
end

function query.expired(before, limit)
    return call('ZRANGE', expiry, '-inf', before, 'BYSCORE', 'LIMIT', 0, limit)
end

-- The bytes in use and the evictable ones, whether there is anything to sweep, and who is sweeping.
function query.survey(before)
    local from_the_future = between('x' .. eight(microseconds() + 1), 'y', 1)
    local untidy = fences[1] ~= nil or #query.expired(before, 1) > 0 or #from_the_future > 0
    return {number('bytes'), number('evictable'), untidy, sweeper()}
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

function query.rings(within)
    local found = {}
    for _, row in ipairs(call('HVALS', writers)) do
        if #row > 32 and struct.unpack('>d', row, 25) > now() - within then found[#found + 1] = row:sub(33) end
    end
    return found
end
