-- An ordered map of names, some with values, kept in pages so that no key grows with the store.
--
-- A page is a sorted set of its names, and a hash of their values whose field '#' counts their bytes. The sorted set
-- `bounds` has each page's first name, and the hash `page_ids` says which page that is. The first page starts with ''.

local opened, page_at = {}, {} -- by bound, and by name
local check_page -- paging.lua sets it, in a script that writes

local function page_numbered(id, bound)
    return {bound = bound, id = id, names = PREFIX .. 'names:' .. id, values = PREFIX .. 'values:' .. id}
end

local function open_page(bound)
    if not opened[bound] then
        opened[bound] = page_numbered(call('HGET', page_ids, bound) or '0', bound)
        if check_page then check_page(opened[bound]) end
    end
    return opened[bound]
end

local function bound_before(limit)
    return call('ZRANGE', bounds, limit, '-', 'BYLEX', 'REV', 'LIMIT', 0, 1)[1]
end

local function page_of(name)
    page_at[name] = page_at[name] or open_page(bound_before('[' .. name) or '')
    return page_at[name]
end

local function get(name)
    return call('HGET', page_of(name).values, name)
end

-- Calls `visit` with each page that may have names from `low` up to `high`, until it returns true.
local function visit_pages(low, high, reverse, visit)
    local first = page_of(low)
    local page = reverse and open_page(bound_before('(' .. high) or '') or first
    while not visit(page) and not (reverse and page == first) do
        local bound = reverse and bound_before('(' .. page.bound)
            or not reverse and call('ZRANGE', bounds, '(' .. page.bound, '(' .. high, 'BYLEX', 'LIMIT', 0, 1)[1]
        if not bound then return end
        page = open_page(bound)
    end
end

local function names_between(low, high, most, reverse)
    local found = {}
    visit_pages(low, high, reverse, function(page)
        local some = reverse and call('ZRANGE', page.names, '(' .. high, '[' .. low, 'BYLEX', 'REV', 'LIMIT', 0, most - #found)
            or call('ZRANGE', page.names, '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', 0, most - #found)
        for _, name in ipairs(some) do found[#found + 1], page_at[name] = name, page end
        return #found >= most
    end)
    return found
end
