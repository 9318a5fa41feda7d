-- One shard's part of a commit. A script that fails keeps what it has written, so all checks come first.

local me, commit_number, ring, key, seen, seen_epoch, guards, claim, expected, ops, record, dropped, feed_bytes, shards,
    may_evict, horizon, age, lineage, heeded = unpack(cmsgpack.unpack(ARGV[1]))
local APPLIED, REFUSED, WAIT, UNKNOWN_KEY = 0, 1, 2, 3

for _, needed in ipairs({'HSET', 'HDEL', 'HINCRBY', 'HSTRLEN', 'ZADD', 'ZREM', 'ZRANGE', 'ZSCORE', 'ZREMRANGEBYLEX'}) do
    local arguments = (needed == 'HSTRLEN' or needed == 'ZSCORE') and {data, '0'} or {data, '0', '0'}
    if not redis.acl_check_cmd(needed, unpack(arguments)) then
        return redis.error_reply('ERR this user may not run ' .. needed)
    end
end

ensure(shards, may_evict)
local applied, refused, issued_then = writer_row(me)

local function note_writer()
    call('HSET', writers, me, struct.pack(WRITER, applied, refused, issued_then, now()) .. ring)
end

if applied >= commit_number then
    note_writer() -- so that there is a write for WAIT and WAITAOF to wait for
    return {APPLIED, {issued_then}, 0, 0}
end

local head = number('head')

local function breaks_a_guard()
    if guards == '' then return false end
    if not reaches(seen, seen_epoch, epoch()) then return true end
    local guarded = {}
    for at = 1, #guards, 8 do guarded[guards:sub(at, at + 7)] = true end
    for position = seen + 1, head do
        local found = call('HGET', meta, 'f' .. digits(position))
        local writer, marks, changes = record_parts(found)
        for at = marks, writer == me and 0 or changes - 1, 8 do
            if guarded[found:sub(at, at + 7)] then return true end
        end
    end
    return false
end

local function misses_an_erasure()
    if lineage == '' then return false end
    local _, marks = erasure_marks(me, horizon, age, lineage)
    for _, mark in ipairs(marks) do
        if not heeded:find(mark, 1, true) then return true end
    end
    return false
end

local wrong = {}
if #expected > 0 then
    local claimant = call('HGET', meta, 'claimant')
    if claimant then
        local left = number('claimed_until') - now()
        if claimant ~= me and left > 0 and left <= 2 then return {WAIT, {}, 0, 0} end
        call('HDEL', meta, 'claimant')
    end
    for at, each in ipairs(expected) do -- what a field must start with, or '' if it must be absent
        if (visible(each[1]) or ''):sub(each[2], each[3]) ~= each[4] then wrong[#wrong + 1] = at - 1 end
    end
end
local behind, erased = breaks_a_guard(), misses_an_erasure()
-- A refusal is for good, or a delayed copy of this commit could apply beside its successor.
if #wrong > 0 or behind or erased or refused >= commit_number then
    refused = math.max(refused, commit_number)
    note_writer()
    if claim > 0 then call('HSET', meta, 'claimant', me, 'claimed_until', string.format('%.6f', now() + claim)) end
    return {REFUSED, wrong, behind and 1 or 0, erased and 1 or 0}
end

-- Asked of the record itself at every commit, since FLUSHDB or a failover can take away what a writer has noted.
local function knows_key()
    local keys = call('HGET', meta, 'keys') or '\0'
    for at = 2, 1 + keys:byte() * #key, #key do
        if keys:sub(at, at + #key - 1) == key then return number('generation') >= number('least_generation') end
    end
end
if record ~= '' and not knows_key() then return {UNKNOWN_KEY, {}, 0, 0} end

local issued_before = number('issued')
local issued = issued_before

local function put(field, entry)
    local earlier = call('HGET', data, field)
    if earlier then unindex(field, earlier) else call('ZADD', names, 0, field) end
    call('HSET', data, field, entry)
    local _, expires, _, stale, its_rank, tags = struct.unpack(ENTRY, entry)
    if expires < NEVER then call('ZADD', expiry, expires + stale, field) end
    if its_rank == its_rank then call('ZADD', rank, its_rank, field) end
    for at = ENTRY_BYTES + 1, ENTRY_BYTES + 8 * tags, 8 do call('ZADD', names, 0, 't' .. entry:sub(at, at + 7) .. field) end
    count_entry(field, entry, 1)
end

-- Calls `remove`, which must take it out of names, with up to `most` of the fields between two bounds. Counts them.
local function remove_range(low, high, remove, most)
    local count = 0
    repeat
        local fields = call('ZRANGE', names, low, high, 'BYLEX', 'LIMIT', 0, math.min(500, (most or NEVER) - count))
        for _, field in ipairs(fields) do remove(field) end
        count = count + #fields
    until #fields < 500 or count == most
    return count
end

local function delete_items(log, first, last, most)
    return remove_range('[' .. item_field(log, first), '[' .. item_field(log, math.min(last, issued)), delete_item, most)
end

local function drop_log(field)
    delete_items((log_head(field)), 0, issued)
    behead(field)
end

local function save_log(field, id, size, expires)
    if size == 0 then return drop_log(field) end
    if call('HSET', data, field, struct.pack(HEAD, id, head + 1, size, expires)) == 1 then call('ZADD', names, 0, field) end
    if expires < NEVER then call('ZADD', expiry, expires, field) else call('ZREM', expiry, field) end
end

local apply = {put = put, delete = delete}

function apply.touch(field, at, expires)
    local entry = call('HGET', data, field)
    if entry and struct.unpack('>d', entry, 9) > at then
        put(field, entry:sub(1, 8) .. struct.pack('>d', expires) .. entry:sub(17))
    end
end

function apply.range(start)
    budget = BATCH
    for _, kind in ipairs({'e', 'l'}) do delete_or_fence(kind .. start, kind .. start .. '\255', start) end
end

function apply.erase(start, digest)
    apply.range(start)
    call('ZADD', names, 0, 'x' .. eight(microseconds()) .. digest .. me)
    forget_erasures()
end

function apply.invalidate(start)
    remove_range('[t' .. start, '(t' .. start .. '\255', function(name)
        call('ZREM', names, name)
        delete(name:sub(10))
    end)
end

function apply.append(field, at, new_expiry, items)
    local id, size, expires = log_head(field)
    if expires <= at then
        drop_log(field)
        id, size, expires = 0, 0, NEVER
    end
    if id == 0 then id = issued + 1 end
    for _, item in ipairs(items) do
        issued = issued + 1
        local name = item_field(id, issued)
        call('HSET', data, name, item)
        call('ZADD', names, 0, name)
        grown = grown + footprint(name, #item)
    end
    save_log(field, id, size + #items, new_expiry or expires)
end

function apply.trim(field, keep, through)
    local id, size, expires = log_head(field)
    if keep == 0 or (through and through > issued_before) then return drop_log(field) end
    if through then size = size - delete_items(id, 0, through) end
    if keep and size > keep then size = size - delete_items(id, 0, issued, size - keep) end
    save_log(field, id, size, expires)
end

function apply.remove(field, position)
    local id, size, expires = log_head(field)
    if size == 0 or (position and position > issued_before) then return end
    if position then
        size = size - delete_items(id, position, position)
    else
        local bounds = {'[' .. item_field(id, issued), '[' .. item_field(id, 0)}
        delete_item(call('ZRANGE', names, bounds[1], bounds[2], 'BYLEX', 'REV', 'LIMIT', 0, 1)[1])
        size = size - 1
    end
    save_log(field, id, size, expires)
end

function apply.sweep(field, before)
    if (tonumber(call('ZSCORE', expiry, field)) or NEVER) <= before then
        (field:sub(1, 1) == 'l' and drop_log or delete)(field)
    end
end

function apply.evict(field, version)
    if (call('HGET', data, field) or ''):sub(1, 8) == version then delete(field) end
end

function apply.rerank(field, version, new_rank)
    local entry = call('HGET', data, field) or ''
    if entry:sub(1, 8) == version then put(field, entry:sub(1, 32) .. struct.pack('>d', new_rank) .. entry:sub(41)) end
end

for _, op in ipairs(ops) do
    local name, field = op[1], op[2]
    local fence = fences[1] and name ~= 'range' and name ~= 'erase' and name ~= 'invalidate' and fence_over(field)
    if fence and hidden(field) then
        budget = BATCH
        delete_any(field, fence.start)
    end
    apply[name](unpack(op, 2))
    if fence and call('HEXISTS', data, field) == 1 then call('ZADD', names, 0, 'k' .. field) end
end

publish({record, dropped}, (reader_row(me)), feed_bytes)
save_deletions()
if issued ~= issued_before then call('HSET', meta, 'issued', digits(issued)) end
applied, issued_then = commit_number, issued_before
note_writer()
return {APPLIED, {issued_before}, 0, 0}
