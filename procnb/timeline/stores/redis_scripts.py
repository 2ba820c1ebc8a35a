"""The Lua that runs in Redis. Nothing else runs while a script does, which is what makes a commit atomic.

Each gets the same KEYS: the store's, then one thread's.
"""

from procnb.timeline.stores.base import LIGHT
from procnb.timeline.stores.redis_index import WIDTH

STORE_KEYS = ("format", "heads")
THREAD_KEYS = ("rows", "data", "records", "ids", "index", "texts")
KEYS = (*STORE_KEYS, *THREAD_KEYS)
_NAMES = f"local {', '.join(KEYS)} = unpack(KEYS)\n"
CONFLICT, STORED, STORED_AFTER_LOSS, REPEATED = range(4)

# ARGV: our format. Returns the store's, which is empty if the keys are someone else's.
OPEN = f"""{_NAMES}
local kind = redis.call('TYPE', format).ok
if kind == 'string' then return redis.call('GET', format) end
if kind ~= 'none' or redis.call('EXISTS', heads) == 1 then return '' end
redis.call('SET', format, ARGV[1])
return ARGV[1]
"""

# ARGV: format, thread, expected rev, head, the new ids as JSON; then commands: a name, a key, a count, arguments.
# Redis rolls nothing back, so every check comes before the first write.
COMMIT = f"""{_NAMES}
local head = redis.call('HGET', heads, ARGV[2])
if head == ARGV[4] then return {STORED} end
if (head and string.match(head, '^%S*') or '') ~= ARGV[3] then return {CONFLICT} end
for _, id in ipairs(cjson.decode(ARGV[5])) do
    if redis.call('HEXISTS', ids, id) == 1 then return {REPEATED} end
end
local at = 6
while at <= #ARGV do
    local last = at + 2 + ARGV[at + 2]
    redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
    at = last + 1
end
redis.call('HSET', heads, ARGV[2], ARGV[4])
return redis.call('SETNX', format, ARGV[1]) == 1 and {STORED_AFTER_LOSS} or {STORED}
"""

# ARGV: newest first (1 or 0), offset, limit, then the ends of ranges. Returns seqs as one text, which reads faster.
SEQS = f"""{_NAMES}
local seqs = {{}}
for at = 4, #ARGV, 2 do
    local command, from, to = 'ZRANGEBYLEX', ARGV[at], ARGV[at + 1]
    if ARGV[1] == '1' then command, from, to = 'ZREVRANGEBYLEX', to, from end
    for _, member in ipairs(redis.call(command, index, from, to, 'LIMIT', ARGV[2], ARGV[3])) do
        seqs[#seqs + 1] = string.sub(member, -{WIDTH})
    end
end
return table.concat(seqs, ' ')
"""

# ARGV: the needles, the capitals to replace, and the seqs to look in, each as JSON. Returns the seqs that match.
SEARCH = f"""{_NAMES}
local needles, capitals, seqs = cjson.decode(ARGV[1]), cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local function text(value) return type(value) == 'string' and value or '' end
local found, recorded = {{}}, redis.call('HMGET', records, unpack(seqs))
for i, row in ipairs(redis.call('HMGET', rows, unpack(seqs))) do
    if row then
        local {", ".join(LIGHT)} = unpack(cjson.decode(row))
        local searched = base ~= seq or reason == cjson.null or reason == 'started' or reason == 'edited'
        local values = searched and redis.call('HGET', data, seqs[i])
        local all = {{id, text(reason), text(step), changed, meta, text(recorded[i]), text(values)}}
        all = string.lower(table.concat(all, '\\0'))
        for _, pair in ipairs(capitals) do
            if string.find(all, pair[1], 1, true) then all = string.gsub(all, pair[1], pair[2]) end
        end
        for _, needle in ipairs(needles) do
            if string.find(all, needle, 1, true) then found[#found + 1] = seqs[i]; break end
        end
    end
end
return table.concat(found, ' ')
"""
