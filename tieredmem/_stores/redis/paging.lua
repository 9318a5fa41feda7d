-- Changes the pages. A script that does must end with `save_pages`.

local MOST_NAMES, MOST_BYTES = 400, 2 ^ 20 -- in a page. One is split in about a millisecond

-- A page that the server has evicted may have had a tag, so nothing can be invalidated or erased whole any more.
function check_page(page)
    page.count, page.bytes = call('ZCARD', page.names), tonumber(call('HGET', page.values, '#'))
    if page.count == 0 or not page.bytes then
        call('HSET', meta, 'broken', 1)
        error({err = 'TRYAGAIN a page is missing'})
    end
end

local function file_page(page, bound)
    page.bound, page.changed, opened[bound] = bound, true, page
    call('ZADD', bounds, 0, bound)
    call('HSET', page_ids, bound, page.id)
end

local function new_page()
    local page = page_numbered(digits(call('HINCRBY', meta, 'pages', 1)))
    call('UNLINK', page.names, page.values) -- a shard that eviction has emptied may have left them
    return page
end

-- Moves half of a page's names to a new one: the half with fewer bytes, so that a large value stays where it is.
local function split(page)
    local all, upper_bytes = call('ZRANGE', page.names, 0, -1), 0
    local middle = math.floor(#all / 2)
    for at = middle + 1, page.bytes > 0 and #all or 0 do upper_bytes = upper_bytes + call('HSTRLEN', page.values, all[at]) end
    local other, moves_upper = new_page(), upper_bytes <= page.bytes / 2
    local first, last = moves_upper and middle + 1 or 1, moves_upper and #all or middle
    other.count, other.bytes = last - first + 1, moves_upper and upper_bytes or page.bytes - upper_bytes
    page.count, page.bytes = page.count - other.count, page.bytes - other.bytes
    call('ZRANGESTORE', other.names, page.names, first - 1, last - 1)
    call('ZREMRANGEBYRANK', page.names, first - 1, last - 1)
    if other.bytes > 0 then
        local moved = {}
        for at, value in ipairs(call('HMGET', page.values, unpack(all, first, last))) do
            if value then moved[#moved + 1], moved[#moved + 2] = all[first + at - 1], value end
        end
        call('HSET', other.values, unpack(moved))
        call('HDEL', page.values, unpack(all, first, last))
    end
    local lower, upper = moves_upper and page or other, moves_upper and other or page
    lower.lost_bound, upper.lost_bound = page.lost_bound, nil
    file_page(lower, page.bound)
    file_page(upper, all[middle + 1])
    page_at = {}
end

-- `earlier` is the value that it replaces.
local function add(name, value, earlier)
    local page = page_of(name)
    if not earlier then page.count = page.count + call('ZADD', page.names, 0, name) end
    if value then
        call('HSET', page.values, name, value)
        page.bytes, page.changed = page.bytes + #value - #(earlier or ''), true
    end
    if page.count > MOST_NAMES or (page.bytes > MOST_BYTES and page.count > 1) then split(page) end
end

-- `length` is that of its value, if it has one.
local function remove(name, length)
    local page = page_of(name)
    page.count = page.count - call('ZREM', page.names, name)
    if length then
        call('HDEL', page.values, name)
        page.bytes, page.changed = page.bytes - length, true
    end
    if name == page.bound then page.lost_bound = true end
end

-- Counts up to `most` of the names from `low` up to `high` without reading them. Also returns the last that it counted.
local function measure(low, high, most)
    local count, last_page, taken = 0, nil, 0
    visit_pages(low, high, false, function(page)
        local here = math.min(call('ZLEXCOUNT', page.names, '[' .. low, '(' .. high), most - count)
        if here > 0 then count, last_page, taken = count + here, page, here end
        return count >= most
    end)
    return count, last_page and call('ZRANGE', last_page.names, '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', taken - 1, 1)[1]
end

-- A bound is always a name that is there, so the directory keeps no name that has been erased.
local function save_pages()
    local pages = opened
    opened, page_at = {}, {}
    for bound, page in pairs(pages) do
        if page.lost_bound then
            call('ZREM', bounds, bound)
            call('HDEL', page_ids, bound)
            if page.count > 0 then file_page(page, call('ZRANGE', page.names, 0, 0)[1]) end
        end
        if page.count == 0 then
            call('UNLINK', page.values)
        elseif page.changed then
            call('HSET', page.values, '#', digits(page.bytes))
        end
    end
    opened = {}
end

local function create_pages()
    local page = new_page()
    page.count, page.bytes = call('ZADD', page.names, 0, ''), 0
    file_page(page, '')
    call('ZADD', lists, 0, '')
    save_pages()
end

local function drop_pages()
    local ids = call('HVALS', page_ids)
    for id = 1, #ids == 0 and number('pages') or 0 do ids[id] = digits(id) end
    for _, id in ipairs(ids) do call('UNLINK', PREFIX .. 'names:' .. id, PREFIX .. 'values:' .. id) end
    call('UNLINK', bounds, page_ids, lists)
end
