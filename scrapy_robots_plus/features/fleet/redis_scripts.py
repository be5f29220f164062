"""The Lua behind redis_queue.py. Times are in milliseconds, on the server's clock."""

KEY_NAMES = (
    *("requests", "ready", "aside", "delays", "claims", "workers", "counter", "unreadable"),
    *("held", "strikes", "crashed", "pushed"),
)
COMMANDS = (
    *("ZADD KEY 0 a", "ZREM KEY a", "ZCARD KEY", "ZRANGE KEY 0 0", "ZRANGEBYSCORE KEY 0 0"),
    *("ZRANGEBYLEX KEY - +", "ZLEXCOUNT KEY - +", "SADD KEY a", "SREM KEY a", "SCARD KEY"),
    *("SMEMBERS KEY", "HSET KEY a b", "HGET KEY a", "HDEL KEY a", "HLEN KEY", "HKEYS KEY"),
    *("HGETALL KEY", "INCR KEY", "EXISTS KEY", "TYPE KEY", "RPUSH KEY a", "TIME"),
    *("LREM KEY 1 a", "LRANGE KEY 0 0", "SISMEMBER KEY a"),
)

# An entry is its site queue's name, a zero byte, its rank, its number and the request.
_COMMON = r"""
local call = redis.call
-- No site is offered later than this, so a later time shows that the clock was set back.
local horizon = 300000
local function clock()
    local time = call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end
local function name_of(entry) return entry:match('^[^%z]*') end
local function first(name)
    local from, to = '[' .. name .. '\0', '(' .. name .. '\1'
    return call('ZRANGEBYLEX', requests, from, to, 'LIMIT', 0, 1)[1]
end
local function size(name)
    return call('ZLEXCOUNT', requests, '[' .. name .. '\0', '(' .. name .. '\1')
end
local function insert(entry)
    call('ZADD', requests, 0, entry)
    return call('ZADD', ready, 'NX', clock(), name_of(entry))
end
local function next_number()
    local number = call('INCR', counter)
    -- If the counter was evicted, the clock gives a number that no entry has.
    if number == 1 and call('EXISTS', requests, claims, held) > 0 then
        number = clock() * 1000
        call('SET', counter, string.format('%.0f', number))
    end
    return struct.pack('>I8', number)
end
local function add(head, data) return insert(head .. next_number() .. data) end
local function digest_of(entry) return redis.sha1hex(entry:sub(#name_of(entry) + 18)) end
local function copy_to(key, entry)
    local start = #name_of(entry) + 2
    local high, low = struct.unpack('>I4I4', entry, start)
    call('ZADD', key, (high - 2 ^ 31) * 2 ^ 32 + low, entry:sub(start + 16))
end
local function forget(name)
    call('ZREM', ready, name)
    call('SREM', aside, name)
    call('HDEL', delays, name)
end
"""


def _script(body: str) -> str:
    return f"local {', '.join(KEY_NAMES)}, theirs = unpack(KEYS){_COMMON}{body}"


# A push whose reply was lost is sent again. The duplicate filter knows it then, if that key comes
# last. Otherwise the serial number of the worker's latest push does.
PUSH = _script("""
local is_seen
if ARGV[4] then
    local worker, serial = ARGV[3], ARGV[4]
    is_seen = call('HGET', pushed, worker) == serial
    call('HSET', pushed, worker, serial)
else
    is_seen = call('SADD', KEYS[#KEYS], ARGV[3]) == 0
end
local entry = ARGV[1] .. next_number()
return {is_seen and 0 or insert(entry .. ARGV[2]), call('ZCARD', requests), entry}
""")
GIVE_BACK_TURN = _script("""
call('HDEL', delays, ARGV[1])
call('ZADD', ready, 'XX', clock(), ARGV[1])
""")
OFFER = _script("""
local now, offers = clock(), {}
local names = call('ZRANGEBYSCORE', ready, now + horizon + 1, '+inf', 'LIMIT', 0, ARGV[1])
if #names == 0 then names = call('ZRANGEBYSCORE', ready, '-inf', now, 'LIMIT', 0, ARGV[1]) end
for _, name in ipairs(names) do
    local entry = first(name)
    if entry then
        call('ZADD', ready, now + ARGV[2], name)
        offers[#offers + 1] = {entry, size(name)}
    else
        forget(name)
    end
end
local soonest = call('ZRANGE', ready, 0, 0, 'WITHSCORES')[2]
return {soonest and soonest - now or false, offers}
""")
CLAIM = _script(r"""
-- Entries are sorted, so those of one site and one priority have a range of indexes.
local function count_before(key) return call('ZLEXCOUNT', requests, '-', '(' .. key) end
local function at(index) return call('ZRANGE', requests, index, index)[1] end
local function is_untried(entry) return not entry:find('robots_plus_history', 1, true) end
local function end_of_priority(name, index)
    return count_before(at(index):sub(1, #name + 9) .. '\255')
end
local function place(position, from, to) return math.floor(position * (to - from - 1) + 0.5) end
-- This gives an untried entry of the highest priority that has any, or true if it cannot tell.
local function untried(name, position, from, stop)
    local looks = 500
    while from < stop do
        local to = end_of_priority(name, from)
        for step = 0, to - from - 1 do
            local entry = at(from + (place(position, from, to) - step) % (to - from))
            if is_untried(entry) then return entry end
            looks = looks - 1
            if looks == 0 then return true end
        end
        from = to
    end
end
-- A probe is the entry with this head, or else an untried one that sorts ahead of `before`.
local function probe(name, position, head, before)
    local from = count_before(name .. '\0')
    local found = untried(name, position, from, count_before(before))
    if head ~= '' then
        local entry = at(count_before(head))
        return not found and entry and entry:sub(1, #head) == head and entry
    end
    if found and found ~= true then return found end
    return first(name) and at(from + place(position, from, end_of_priority(name, from)))
end
local worker, name, gap, delay, lifetime, position, head, before = unpack(ARGV, 1, 8)
if #ARGV > 8 then call('HDEL', claims, unpack(ARGV, 9)) end
local now = clock()
local pace = tonumber(gap) > 0 and call('HGET', delays, name)
local too_soon = pace and math.min(pace:match('^%S+') - now, tonumber(pace:match('%S+$'))) or 0
if too_soon > 0 then
    call('HSET', delays, name, (now + too_soon) .. pace:match(' .*'))
    call('ZADD', ready, 'XX', now + math.min(too_soon, horizon), name)
    return {false, too_soon, call('ZCARD', requests), 0}
end
local entry, left = before ~= '' and probe(name, position + 0, head, before)
    or first(name), 0
if entry then
    call('ZREM', requests, entry)
    call('HSET', claims, worker .. entry:sub(#name + 10, #name + 17), entry)
    call('HSET', workers, worker, (now + lifetime) .. ' 1')
    left = size(name)
end
if left == 0 and not (entry and 0 < gap + 0 and gap + 0 <= 60000) then -- a next page must wait too
    forget(name)
else
    call('ZADD', ready, now + math.min(gap, horizon), name)
    call('SREM', aside, name)
    if tonumber(delay) > 0 then call('HSET', delays, name, (now + gap) .. ' ' .. delay) end
end
local struck = entry and call('EXISTS', strikes) == 1 and call('HGET', strikes, digest_of(entry))
return {entry or false, left, call('ZCARD', requests), tonumber(struck) or 0}
""")
SUSPENDED = _script("""
if first(ARGV[1]) then
    call('SADD', aside, ARGV[1])
    call('ZADD', ready, clock() + ARGV[2], ARGV[1])
end
""")
LIST_ASIDE = _script("""
local offers = {}
for _, name in ipairs(call('SMEMBERS', aside)) do
    if first(name) then offers[#offers + 1] = {first(name), size(name)} else forget(name) end
end
return offers
""")
HEARTBEAT = _script("""
local now = clock()
if ARGV[1] then call('HSET', workers, ARGV[1], (now + ARGV[2]) .. ' ' .. ARGV[3]) end
local queued = call('ZCARD', requests)
-- An entry whose site is not in the schedule shows that the schedule was evicted.
local any = ARGV[1] and queued > 0 and call('ZRANGE', requests, now % queued, now % queued)[1]
local is_broken = any and call('ZADD', ready, 'NX', now, name_of(any)) or 0
local sites = queued > 0 and call('ZCARD', ready) or 0
return {now, queued, call('HLEN', claims), sites, sites > 0 and call('SCARD', aside) or 0,
    call('EXISTS', theirs), call('HGETALL', workers), call('HLEN', held), is_broken}
""")
RESCHEDULE = _script("""
local name = ARGV[1]
for _ = 1, ARGV[2] do
    local entry = call('ZRANGEBYLEX', requests, '(' .. name .. '\\1', '+', 'LIMIT', 0, 1)[1]
    if not entry then return false end
    name = name_of(entry)
    call('ZADD', ready, 'NX', clock(), name)
end
return name
""")
# A claim's owner is listed again if Redis evicted it, and counts as dead until its next heartbeat.
LIST_OWNERS = _script("""
for _, key in ipairs({claims, held}) do
    for _, claim in ipairs(call('HKEYS', key)) do
        if not call('HGET', workers, claim:sub(1, -9)) then
            call('HSET', workers, claim:sub(1, -9), (clock() + ARGV[1]) .. ' 1')
        end
    end
end
""")
HOLD = _script("""
local entry = call('HGET', claims, ARGV[1])
if entry then call('HSET', held, ARGV[1], entry) end
call('HDEL', claims, ARGV[1])
""")
STRIKE = _script("""
local entry = call('HGET', claims, ARGV[1])
if entry and ARGV[2] == '0' then call('HDEL', strikes, digest_of(entry))
elseif entry then call('HSET', strikes, digest_of(entry), ARGV[2]) end
""")
SET_ASIDE_CRASHED = _script("""
local entry = call('HGET', claims, ARGV[1])
if entry then copy_to(crashed, entry) end
call('HDEL', claims, ARGV[1])
""")
RETURN_CLAIMS = _script("""
local worker, why, in_hand = ARGV[1], ARGV[2], {}
for index = 3, #ARGV do in_hand[ARGV[index]] = true end
for _, key in ipairs(why == 'lost' and {claims} or {claims, held}) do
    for _, claim in ipairs(call('HKEYS', key)) do
        if claim:sub(1, #worker) == worker and not in_hand[claim] then
            local entry = call('HGET', key, claim)
            local is_suspect = why == 'died' and key == claims
            if is_suspect and not call('HGET', strikes, digest_of(entry)) then
                call('HSET', strikes, digest_of(entry), 1)
            end
            insert(entry)
            call('HDEL', key, claim)
        end
    end
end
if why ~= 'lost' then
    call('HDEL', workers, worker)
    call('HDEL', pushed, worker)
    if call('EXISTS', workers, requests, claims, held) == 0 then
        call('DEL', counter, ready, delays, strikes, pushed)
    end
end
""")
TAKE_OVER = _script("""
local is_list = call('TYPE', theirs).ok == 'list'
for index = 1, #ARGV, 2 do
    local head, data = ARGV[index], ARGV[index + 1]
    if (is_list and call('LREM', theirs, -1, data) or call('ZREM', theirs, data)) > 0 then
        if head == '' then call('RPUSH', unreadable, data) else add(head, data) end
        call('HDEL', strikes, redis.sha1hex(data)) -- The user may have put it back.
    end
end
""")
HAND_BACK = _script("""
local entries = call('ZRANGE', requests, 0, ARGV[1] - 1)
for _, entry in ipairs(entries) do
    copy_to(theirs, entry)
    call('ZREM', requests, entry)
end
if #entries == 0 then call('DEL', ready, aside, delays, counter, strikes, pushed) end
return #entries
""")
