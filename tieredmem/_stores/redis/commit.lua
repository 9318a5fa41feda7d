-- One shard's part of a commit. A script that fails keeps what it has written, so all checks come first.

local me, commit_number, ring, key, seen, seen_epoch, guards, claim, expected, ops, record, dropped, feed_bytes, shards,
    may_evict, room, horizon, age, lineage, heeded = unpack(cmsgpack.unpack(ARGV[1]))
local FEW = 4 -- rows that each operation may delete on the spot, however many came before it
local APPLIED, REFUSED, WAIT, UNKNOWN_KEY = 0, 1, 2, 3

local NEEDED = {
    HSET = 3, HDEL = 2, HINCRBY = 3, HSTRLEN = 2, UNLINK = 1, ZADD = 3, ZREM = 2, ZLEXCOUNT = 3, ZRANGESTORE = 4,
    ZREMRANGEBYLEX = 3, ZREMRANGEBYRANK = 3,
}
for command, arguments in pairs(NEEDED) do
    if not redis.acl_check_cmd(command, unpack({meta, meta, meta, meta}, 1, arguments)) then
        return redis.error_reply('ERR this user may not run ' .. command)
    end
end

ensure(shards, may_evict)
local applied, refused, issued_then = writer_row(me)

local function note_writer()
    call('HSET', writers, me, struct.pack(WRITER, applied, refused, issued_then, now()) .. ring)
end

if applied >= commit_number then
    note_writer() -- so that there is a write for WAIT and WAITAOF to wait for
    return {APPLIED, {issued_then}, 0, 0, epoch()}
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

if room and number('evictable') > room then return redis.error_reply('OOM its share for evictable entries is full') end

local issued_before = number('issued')
local issued = issued_before

-- What is hidden is deleted, so that no operation builds on it.
local function current(name)
    local row = get(name)
    if row and hidden(name, row) then return delete(name, row) end
    return row
end

local function read_head(name)
    local row, log = current(name), {id = 0, size = 0, expires = NEVER, floor = 0}
    if row then
        local _, id, _, size, expires, floor = struct.unpack(HEAD, row)
        log = {row = row, id = id, size = size, expires = expires, floor = floor}
    end
    return log
end

local function save_head(name, log)
    if log.size > 0 then
        put(name, struct.pack(HEAD, 0, log.id, head + 1, log.size, log.expires, log.floor):sub(9))
    elseif log.row then
        delete(name, log.row)
    end
end

local apply = {put = put}

function apply.delete(name)
    local row = get(name)
    if row then delete(name, row) end
end

function apply.touch(name, at, expires)
    local row = current(name)
    if row and struct.unpack('>d', row, 17) > at then put(name, row:sub(9, 16) .. struct.pack('>d', expires) .. row:sub(25)) end
end

function apply.clear(start)
    delete_or_fence(start, {'e' .. start, 'l' .. start})
end

function apply.erase(start, digest)
    apply.clear(start)
    call('ZADD', lists, 0, 'x' .. eight(microseconds()) .. digest .. me)
    forget_erasures()
end

function apply.invalidate(start, mark)
    delete_or_fence(start .. '\255' .. mark, {'t' .. mark .. 'e' .. start})
end

function apply.append(name, at, new_expiry, items)
    local log = read_head(name)
    if log.expires <= at then
        apply.delete(name)
        log = read_head(name)
    end
    if log.id == 0 then log.id = issued + 1 end
    for _, item in ipairs(items) do
        issued = issued + 1
        put_item(item_name(log.id, issued), item)
    end
    log.size, log.expires = log.size + #items, new_expiry or log.expires
    save_head(name, log)
end

-- Takes up to `most` of a log's oldest items out of it, as far as a position.
local function raise_floor(log, through, most)
    local count, last = measure(item_name(log.id, log.floor + 1), item_name(log.id, through + 1), most)
    if count > 0 then log.size, log.floor = log.size - count, struct.unpack('>I8', last, 10) end
end

function apply.trim(name, keep, through)
    local log = read_head(name)
    if log.size == 0 or keep == 0 or (through and through > issued_before) then return apply.delete(name) end
    if through and through > log.floor then raise_floor(log, through, log.size) end
    if keep and log.size > keep then raise_floor(log, issued, log.size - keep) end
    if log.size > 0 then delete_items(name, log.id, log.floor) end
    save_head(name, log)
end

function apply.remove(name, position)
    local log = read_head(name)
    if log.size == 0 or (position and (position > issued_before or position <= log.floor)) then return end
    local item = names_between(item_name(log.id, position or 0), item_name(log.id, (position or issued) + 1), 1, true)[1]
    if item then
        delete_item(item)
        log.size = log.size - 1
    end
    save_head(name, log)
end

function apply.sweep(name, before)
    local row = get(name)
    if row and due(name, row) <= before then delete(name, row) end
end

function apply.evict(name, version)
    local row = get(name)
    if row and row:sub(9, 16) == version then delete(name, row) end
end

function apply.rerank(name, version, rank)
    local row = current(name)
    if row and row:sub(9, 16) == version then put(name, row:sub(9, 40) .. struct.pack('>d', rank) .. row:sub(49)) end
end

for _, op in ipairs(ops) do
    if op[1] ~= 'sweep' then budget = math.max(budget, FEW) end
    apply[op[1]](unpack(op, 2))
end

publish({record, dropped}, (reader_row(me)), feed_bytes)
save_rows()
if issued ~= issued_before then call('HSET', meta, 'issued', digits(issued)) end
applied, issued_then = commit_number, issued_before
note_writer()
return {APPLIED, {issued_before}, 0, 0, epoch()}
