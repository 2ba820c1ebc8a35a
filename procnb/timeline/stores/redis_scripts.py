"""The Lua that runs in Redis. Nothing else runs while a script does, which is what makes a commit atomic.

Each gets the same KEYS: the store's, then one thread's. Its first argument is that thread's name.
"""

from procnb.timeline.stores.base import LIGHT
from procnb.timeline.stores.redis_index import WIDTH

STORE_KEYS = ("format", "heads", "manifest")
THREAD_KEYS = ("rows", "data", "records", "ids", "index", "texts", "calls", "callkeys")
KEYS = (*STORE_KEYS, *THREAD_KEYS)
CONFLICT, STORED, STORED_AFTER_LOSS, REPEATED = range(4)
LOST = "procnb lost "

# Redis may evict any key. `manifest` lists the keys that each thread has, so that the loss of one is always seen.
_NAMES = f"""local {", ".join(KEYS)} = unpack(KEYS)
local thread = table.remove(ARGV, 1)
local function present()
    local found = ''
    for i = {len(STORE_KEYS) + 1}, #KEYS do found = found .. redis.call('EXISTS', KEYS[i]) end
    return found
end
"""
_CHECKED = f"""{_NAMES}
local stored_format, has, had = redis.call('GET', format), present(), redis.call('HGET', manifest, thread)
local lost = false
if redis.call('EXISTS', heads) == 0 then lost = redis.call('EXISTS', manifest) == 1 and heads
elseif not stored_format then lost = format
elseif stored_format ~= '1' and redis.call('EXISTS', manifest) == 0 then lost = manifest end
if not lost and string.find(has, '1') and redis.call('HEXISTS', heads, thread) == 0 then lost = heads end
for i = 1, had and #had or 0 do
    if had:sub(i, i) == '1' and has:sub(i, i) == '0' then lost = KEYS[{len(STORE_KEYS)} + i] end
end
if lost then return redis.error_reply('{LOST}' .. lost) end
"""

# ARGV: our format. Returns the store's, which is empty if the keys are someone else's.
OPEN = f"""{_NAMES}
local kind = redis.call('TYPE', format).ok
if kind == 'string' then return redis.call('GET', format) end
if kind == 'none' and redis.call('EXISTS', manifest) == 1 then return redis.error_reply('{LOST}' .. format) end
if kind ~= 'none' or redis.call('EXISTS', heads) == 1 then return '' end
redis.call('SET', format, ARGV[1])
return ARGV[1]
"""

# From ARGV[at] on come commands: a name, the number of a key, how many arguments follow, and those.
_COMMANDS = """
local replies = {}
while at <= #ARGV do
    local last = at + 2 + ARGV[at + 2]
    replies[#replies + 1] = redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
    at = last + 1
end
"""

# Reads that belong together. MULTI would do as well, but a server that is over its maxmemory refuses it.
READ = f"{_CHECKED} local at = 1 {_COMMANDS} return replies"

# ARGV: format, expected rev, head, the new ids as JSON; then commands.
# Redis rolls nothing back, so every check comes before the first write.
COMMIT = f"""{_CHECKED}
local head = redis.call('HGET', heads, thread)
if head == ARGV[3] then return {STORED} end
if (head and string.match(head, '^%S*') or '') ~= ARGV[2] then return {CONFLICT} end
for _, id in ipairs(cjson.decode(ARGV[4])) do
    if redis.call('HEXISTS', ids, id) == 1 then return {REPEATED} end
end
local at = 5
{_COMMANDS}
redis.call('HSET', heads, thread, ARGV[3])
for _, name in ipairs(stored_format == '1' and redis.call('HKEYS', heads) or {{}}) do
    local found = ''
    for _, part in ipairs({{{", ".join(map(repr, THREAD_KEYS))}}}) do
        found = found .. redis.call('EXISTS', 'procnb:' .. part .. ':' .. name)
    end
    redis.call('HSET', manifest, name, found)
end
redis.call('HSET', manifest, thread, present())
if (tonumber(stored_format) or 0) < tonumber(ARGV[1]) then redis.call('SET', format, ARGV[1]) end
return stored_format and {STORED} or {STORED_AFTER_LOSS}
"""

# ARGV: newest first (1 or 0), offset, limit, then the ends of ranges. Returns seqs as one text, which reads faster.
SEQS = f"""{_CHECKED}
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
SEARCH = f"""{_CHECKED}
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
