"""The Lua behind redis_queue.py. Times are in milliseconds, on the server's clock."""

KEY_NAMES = ("requests", "ready", "aside", "delays", "claims", "workers", "counter", "unreadable")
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
local function first(name, skipped)
    local from, to = '[' .. name .. '\0', '(' .. name .. '\1'
    return call('ZRANGEBYLEX', requests, from, to, 'LIMIT', skipped or 0, 1)[1]
end
local function size(name)
    return call('ZLEXCOUNT', requests, '[' .. name .. '\0', '(' .. name .. '\1')
end
local function insert(entry)
    call('ZADD', requests, 0, entry)
    return call('ZADD', ready, 'NX', clock(), name_of(entry))
end
local function add(head, data)
    return insert(head .. struct.pack('>I8', call('INCR', counter)) .. data)
end
local function forget(name)
    call('ZREM', ready, name)
    call('SREM', aside, name)
    call('HDEL', delays, name)
end
"""


def _script(body: str) -> str:
    return f"local {', '.join(KEY_NAMES)}, theirs = unpack(KEYS){_COMMON}{body}"


# The duplicate filter's key may follow the others, so that no kill comes between the two steps.
PUSH = _script("""
local is_seen = ARGV[3] and call('SADD', KEYS[#KEYS], ARGV[3]) == 0
local entry = ARGV[1] .. struct.pack('>I8', call('INCR', counter))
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
CLAIM = _script("""
local worker, name, gap, delay, lifetime, place = unpack(ARGV, 1, 6)
if #ARGV > 6 then call('HDEL', claims, unpack(ARGV, 7)) end
local now = clock()
local pace = tonumber(gap) > 0 and call('HGET', delays, name)
local too_soon = pace and math.min(pace:match('^%S+') - now, tonumber(pace:match('%S+$'))) or 0
if too_soon > 0 then
    call('HSET', delays, name, (now + too_soon) .. pace:match(' .*'))
    call('ZADD', ready, 'XX', now + math.min(too_soon, horizon), name)
    return {false, too_soon, call('ZCARD', requests)}
end
local skipped = tonumber(place) > 0 and math.floor(place * size(name)) or 0
local entry, left = first(name, skipped), 0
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
return {entry or false, left, call('ZCARD', requests)}
""")
SET_ASIDE = _script("""
if first(ARGV[1]) then
    call('SADD', aside, ARGV[1])
    call('ZADD', ready, clock() + ARGV[2], ARGV[1])
end
""")
LIST_ASIDE = _script("""
local offers = {}
for _, name in ipairs(call('SMEMBERS', aside)) do
    offers[#offers + 1] = {first(name), size(name)}
end
return offers
""")
HEARTBEAT = _script("""
local now = clock()
if ARGV[1] then call('HSET', workers, ARGV[1], (now + ARGV[2]) .. ' ' .. ARGV[3]) end
local queued = call('ZCARD', requests)
local sites = queued > 0 and call('ZCARD', ready) or 0
return {now, queued, call('HLEN', claims), sites, sites > 0 and call('SCARD', aside) or 0,
    call('EXISTS', theirs), call('HGETALL', workers)}
""")
COUNT = _script("""
local queued = call('ZCARD', requests)
return queued > 0 and queued or call('HLEN', claims) + call('EXISTS', theirs)
""")
RETURN_CLAIMS = _script("""
local worker, leaves, held = ARGV[1], ARGV[2] == '1', {}
for index = 3, #ARGV do held[ARGV[index]] = true end
for _, claim in ipairs(call('HKEYS', claims)) do
    if claim:sub(1, #worker) == worker and not held[claim] then
        insert(call('HGET', claims, claim))
        call('HDEL', claims, claim)
    end
end
if leaves then
    call('HDEL', workers, worker)
    if call('EXISTS', workers, requests, claims) == 0 then call('DEL', counter, ready, delays) end
end
""")
TAKE_OVER = _script("""
local is_list = call('TYPE', theirs).ok == 'list'
for index = 1, #ARGV, 2 do
    local head, data = ARGV[index], ARGV[index + 1]
    if (is_list and call('LREM', theirs, -1, data) or call('ZREM', theirs, data)) > 0 then
        if head == '' then call('RPUSH', unreadable, data) else add(head, data) end
    end
end
""")
HAND_BACK = _script("""
local entries = call('ZRANGE', requests, 0, ARGV[1] - 1)
for _, entry in ipairs(entries) do
    local start = #name_of(entry) + 2
    local high, low = struct.unpack('>I4I4', entry, start)
    call('ZADD', theirs, (high - 2 ^ 31) * 2 ^ 32 + low, entry:sub(start + 16))
    call('ZREM', requests, entry)
end
if #entries == 0 then call('DEL', ready, aside, delays, counter) end
return #entries
""")
