-- BackendQueue::apply for Queue and SetNX. docs/formats.md describes what is stored.
-- A script is never rolled back, so this reads and decides first, and writes last.
-- Redis Enterprise refuses INFO in a script, so the caller checks the server's state: see info.rs.
local key, record_key = KEYS[1], KEYS[2]
local call = cjson.decode(ARGV[1])

local VERSION, PREFIX, CHANNEL = '1', 'lockstile:', 'lockstile'
local FOREVER = math.huge

-- Lua's numbers are doubles, so tokens and stamps stay decimal strings.
local function less(a, b)
  return #a < #b or (#a == #b and a < b)
end

local function is_decimal(text)
  return type(text) == 'string' and #text <= 20 and text:match('^%d+$') ~= nil
end

local function written_later(entry)
  return less(call.epoch, entry.epoch) or (call.epoch == entry.epoch and less(call.call, entry.call))
end

local function decode(text)
  local ok, entry = pcall(cjson.decode, text)
  if ok and type(entry) == 'table' and type(entry.site) == 'string' and type(entry.id) == 'string'
    and type(entry.label) == 'string' and type(entry.held) == 'boolean'
    and (entry.mode == 'Exclusive' or entry.mode == 'Shared')
    and is_decimal(entry.epoch) and is_decimal(entry.call)
    and (entry.expires == nil or type(entry.expires) == 'number') then
    return entry
  end
end

-- Read.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local record_type = redis.call('TYPE', record_key).ok
local record = {}
if record_type == 'hash' then
  record = redis.call('HMGET', record_key, 'lockstile', 'nonce', 'token', 'terms', 'heldUntil')
end
local version, nonce, last_token, terms, held_until = unpack(record, 1, 5)
if record_type ~= 'none' and not (version == VERSION and nonce and is_decimal(last_token)) then
  return { 'foreign-record', record_type }
end

local key_type = redis.call('TYPE', key).ok
local stored, texts, outsider = {}, {}, false
if key_type == 'list' and call.fair then
  -- Someone else's list may be huge.
  if not decode(redis.call('LINDEX', key, 0)) then
    return { 'foreign-key', key_type }
  end
  texts = redis.call('LRANGE', key, 0, -1)
  for place, text in ipairs(texts) do
    stored[place] = decode(text)
    if not stored[place] then
      return { 'foreign-key', key_type }
    end
  end
elseif key_type == 'string' and not call.fair then
  local text = redis.call('GET', key)
  stored[1] = text:sub(1, #PREFIX) == PREFIX and decode(text:sub(#PREFIX + 1)) or nil
  outsider = not stored[1]
elseif key_type ~= 'none' then
  return { 'foreign-key', key_type }
end

-- Decide.

local function last_expiry(entries, only_held)
  local last = 0
  for _, entry in ipairs(entries) do
    if entry.held or not only_held then
      last = math.max(last, entry.expires or FOREVER)
    end
  end
  return last
end

-- A holder that left early without this script's doing was lost.
held_until = held_until == 'pinned' and FOREVER or tonumber(held_until) or 0
local lost = held_until > now and last_expiry(stored, true) < held_until

-- A token below one that this site has committed comes from an older copy of the data.
last_token = last_token or '0'
if call.shared and less(last_token, call.lastToken) then
  lost, last_token = true, call.lastToken
end

local wants = {}
for _, want in ipairs(call.wants) do
  if want.held or call.fair then
    wants[want.id] = want
  end
end

local function entry_for(want)
  return {
    site = call.site, id = want.id, mode = want.mode, held = want.held, label = want.label,
    epoch = call.epoch, call = call.call, expires = want.ttl and now + want.ttl,
  }
end

-- With may_grow false, nothing is granted or queued. A lost holder is still restored, as other sites' recovery
-- periods run meanwhile.
local function plan(may_grow)
  local new = { line = {}, rewritten = {}, removed = {}, added = {}, granted = {}, news = lost }
  local present, stamped = {}, {}
  for place, entry in ipairs(stored) do
    local ours = entry.site == call.site
    local want = ours and wants[entry.id]
    if (entry.expires or FOREVER) < now or (not ours and entry.site == call.evict)
      or (ours and not want and not written_later(entry)) then
      table.insert(new.removed, place)
      new.news = true
    else
      if want and not written_later(entry) and (may_grow or not want.granting) then
        local changed = entry.held ~= want.held or entry.label ~= want.label
          or (entry.expires == nil) ~= (want.ttl == nil)
        if changed or want.granting or want.ttl then
          entry = entry_for(want)
          new.rewritten[place], stamped[want.id] = entry, true
          new.news = new.news or changed
        end
      end
      if ours then
        present[entry.id] = true
      end
      table.insert(new.line, entry)
    end
  end
  for _, want in ipairs(call.wants) do
    if (may_grow or (want.held and not want.granting)) and wants[want.id] and not present[want.id]
      and (call.fair or (#new.line == 0 and not outsider)) then
      table.insert(new.line, entry_for(want))
      table.insert(new.added, want.id)
      stamped[want.id], new.news = true, true
    end
    if want.granting and stamped[want.id] then
      table.insert(new.granted, want.id)
    end
  end
  return new
end

local new, refusal = plan(true), nil
local grows = #new.added > 0 or #new.granted > 0
if grows and call.isUnsafe then
  refusal = { 'unsafe', '' }
end

-- Write.

-- A full Redis refuses a script's first write if it takes memory, and allows all after that.
local written = false
if (grows and not refusal) or not version or lost then
  if not version or lost then
    nonce = call.nonce
  end
  local reply = redis.pcall('HSET', record_key, 'lockstile', VERSION, 'nonce', nonce, 'token', last_token)
  if type(reply) == 'table' then
    refusal = { 'refused', reply.err }
    if not version then
      return refusal
    end
  else
    written = true
  end
end
if refusal then
  new = plan(false)
end

-- Takes no memory, so that a full Redis still lets holders renew and leave.
local function begin_writes()
  if not written then
    redis.call('HDEL', record_key, '')
    written = true
  end
end

local function write(...)
  begin_writes()
  return redis.call(...)
end

if lost and not written then
  write('HSET', record_key, 'nonce', nonce, 'token', last_token)
end

-- An idle call must fail too while no other site can restore a holder, or its recovery period would run out.
if call.shared then
  begin_writes()
end

local expiry = last_expiry(new.line)
local edited = #new.removed > 0 or #new.added > 0 or next(new.rewritten) ~= nil
if edited and call.fair then
  -- Each step leaves a valid line, in case the ACL refuses the next.
  write('PERSIST', key)
  for place, entry in pairs(new.rewritten) do
    write('LSET', key, place - 1, cjson.encode(entry))
  end
  for place = #new.line - #new.added + 1, #new.line do
    write('RPUSH', key, cjson.encode(new.line[place]))
  end
  for _, place in ipairs(new.removed) do
    write('LREM', key, 1, texts[place])
  end
  if #new.line > 0 and expiry ~= FOREVER then
    write('PEXPIREAT', key, expiry)
  end
elseif edited and #new.line == 0 then
  write('DEL', key)
elseif edited then
  local value, condition = PREFIX .. cjson.encode(new.line[1]), #stored == 0 and 'NX' or 'XX'
  if expiry == FOREVER then
    write('SET', key, value, condition)
  else
    write('SET', key, value, condition, 'PXAT', expiry)
  end
end

local holders_expiry = last_expiry(new.line, true)
if holders_expiry ~= held_until then
  write('HSET', record_key, 'heldUntil', holders_expiry == FOREVER and 'pinned' or holders_expiry)
end

local tokens = {}
for _, id in ipairs(new.granted) do
  if less(last_token, call.minToken) then
    write('HSET', record_key, 'token', call.minToken)
  else
    write('HINCRBY', record_key, 'token', 1)
  end
  last_token = redis.call('HMGET', record_key, 'token')[1]
  table.insert(tokens, { id, last_token })
end

if call.newTerms and call.oldTerms == (terms or nil) and call.newTerms ~= terms then
  terms, new.news = call.newTerms, true
  write('HSET', record_key, 'terms', terms)
end

if new.news and call.shared then
  redis.call('PUBLISH', CHANNEL, key)
end

if refusal then
  return refusal
end
local entries = {}
for place, entry in ipairs(new.line) do
  entries[place] = cjson.encode(entry)
end
return { 'line', { entries, outsider and redis.call('PTTL', key), new.added, tokens, terms or false, nonce } }
