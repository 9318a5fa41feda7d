-- Everything but commits. The first argument names the query.

local query = {}

function query.open(shards, may_create)
    if may_create and call('EXISTS', meta) == 0 then create(shards) end
    return call('HMGET', meta, 'format', 'shards')
end

function query.news(position, seen_epoch, me)
    local head, current = number('head'), epoch()
    local records = reaches(position, seen_epoch, current) and {}
    for at = position + 1, records and head or 0 do
        local found = call('HGET', meta, 'f' .. digits(at))
        local writer, length = struct.unpack('>c8I4', found)
        if writer ~= me then records[#records + 1] = found:sub(13 + length) end
    end
    return {head, current, (writer_row(me)), records}
end

-- Fields and values in turn, after whether more may follow.
function query.range(low, high, limit, values, most_bytes)
    local fields = call('ZRANGE', names, '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', 0, limit)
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
    local found, issued = call('HGET', data, field), number('issued')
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
        found[#found + 1] = {field, entry:sub(1, ENTRY_BYTES), #entry}
    end
    return found
end

function query.records_naming(path)
    local found = {}
    for at = number('tail') + 1, number('head') do
        local record = call('HGET', meta, 'f' .. digits(at))
        local _, length = struct.unpack('>c8I4', record)
        if record:find(path, 13 + length, true) then found[#found + 1] = {at, record:sub(13 + length)} end
    end
    return found
end

function query.replace_records(changed)
    for _, each in ipairs(changed) do
        local field, old, new = 'f' .. digits(each[1]), each[2], each[3]
        local record = call('HGET', meta, field) or ''
        if record:sub(-#old) == old then
            call('HSET', meta, field, record:sub(1, -#old - 1) .. new)
            call('HINCRBY', meta, 'feed_bytes', #new - #old)
        end
    end
end

function query.swap_keys(old, new)
    if (call('HGET', meta, 'keys') or '') ~= old then return 0 end
    call('HSET', meta, 'keys', new)
    return call('HINCRBY', meta, 'generation', 1)
end

function query.require_generation(generation)
    call('HSET', meta, 'least_generation', math.max(generation, number('least_generation')))
end

function query.rings(within)
    local found = {}
    for _, row in ipairs(call('HVALS', writers)) do
        if #row > 32 and struct.unpack('>d', row, 25) > now() - within then found[#found + 1] = row:sub(33) end
    end
    return found
end

function query.leave(me, kept_for)
    local rows = call('HGETALL', writers)
    for at = 1, #rows, 2 do
        if rows[at] == me then
            call('HSET', writers, me, rows[at + 1]:sub(1, 32))
        elseif rows[at] ~= '' and struct.unpack('>d', rows[at + 1], 25) < now() - kept_for then
            call('HDEL', writers, rows[at])
        end
    end
end

function query.rewrite(rewrites)
    for _, each in ipairs(rewrites) do
        local field, position, old, new = unpack(each)
        local found = call('HGET', data, field)
        if found and position then
            field = item_field(struct.unpack(HEAD, found), position)
            found = call('HGET', data, field)
        end
        if found and found:sub(-#old) == old then
            call('HSET', data, field, found:sub(1, -#old - 1) .. new)
            call('HINCRBY', meta, 'bytes', #new - #old)
        end
    end
end

local given = cmsgpack.unpack(ARGV[1])
return query[given[1]](unpack(given, 2)) or false
