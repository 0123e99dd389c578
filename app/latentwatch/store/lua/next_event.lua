-- next_event: what a receiver should be sent next. Events alternate: odd ones start an incident, even ones resolve it.
-- Senders remember the incidents that the receiver may believe open, and hand them in if Redis was emptied since.
-- KEYS     1 state, 2 the receiver's hash, 3 events
-- ARGV     1 how long to hold other senders off, in ms, or 0 only to look; 2 ms between reminders, or 0 for none,
--          then what the sender's last call gave it to remember
-- Returns  1 what to remember: when the receiver's hash began, and the start of each such incident;
--          2 the ms until it is worth asking again (0 now, -1 never), or, once claimed,
--          {number, event, reason, earlier attempts, ms since the first, reminders so far, claim}
ignore_full()
local now, hold, remind_every = now_ms(), tonumber(ARGV[1]), tonumber(ARGV[2])
local state = redis.call('HMGET', KEYS[1], 'epoch', 'events', 'silence')
local epoch, events = state[1] or '', tonumber(state[2]) or 0
local silent_until = state[3] and math.floor(cjson.decode(state[3])['until'] * 1000 + 0.5) or 0
local f = redis.call('HMGET', KEYS[2], 'epoch', 'cursor', 'told', 'told_ms', 'reminders', 'held_ms', 'message',
  'attempts', 'first_ms', 'retry_ms', 'began', 'lost')
local cursor = tonumber(f[2]) or 0
local told = f[3] -- the start of an incident that the receiver may have heard of, and has not seen resolved
local reminders, held_until = tonumber(f[5]) or 0, tonumber(f[6]) or 0
local began, lost = f[11], cjson.decode(f[12] or '[]')

-- Claims count on from the time in microseconds, so that none from before Redis was emptied is ever repeated.
local function begin()
  if began then return end
  local time = redis.call('TIME')
  began = whole(time[1] * 1000000 + time[2])
  redis.call('HSET', KEYS[2], 'began', began, 'claim', began)
end

-- Whichever sender comes first, and whatever it knows, each incident that any of them remembers is resolved once.
if ARGV[3] ~= began then
  for i = 4, #ARGV do
    begin()
    if redis.call('HSETNX', KEYS[2], 'lost:' .. redis.sha1hex(ARGV[i]), 1) == 1 then
      lost[#lost + 1] = ARGV[i]
      redis.call('HSET', KEYS[2], 'lost', cjson.encode(lost))
    end
  end
end

if epoch ~= '' or lost[1] then redis.call('PERSIST', KEYS[2]) end

local function offer(number, body, reason)
  local message = reason .. ' ' .. whole(number)
  local again = f[7] == message
  local wait = again and (tonumber(f[10]) or 0) - now or 0
  if wait > 0 or hold == 0 then return math.max(wait, 0) end
  local attempts, first_ms = again and tonumber(f[8]) or 0, again and tonumber(f[9]) or now
  begin()
  redis.call('HSET', KEYS[2], 'held_ms', whole(now + hold), 'message', message, 'attempts', whole(attempts + 1),
    'first_ms', whole(first_ms), 'retry_ms', 0)
  -- From here on the start may have arrived, whatever becomes of the attempt.
  if reason == 'event' and number % 2 == 1 then
    told = body
    redis.call('HSET', KEYS[2], 'told', told, 'reminders', 0)
  end
  return {number, body, reason, attempts, now - first_ms, reminders, redis.call('HINCRBY', KEYS[2], 'claim', 1)}
end

local function pass_over(count, counter)
  cursor = cursor + count
  redis.call('HSET', KEYS[2], 'cursor', whole(cursor), 'attempts', 0)
  redis.call('HINCRBY', KEYS[2], counter, whole(count))
end

local function choose()
  -- A sender that is held off asks again soon, so that what it remembers stays fresh.
  if now < held_until then return math.min(held_until - now, 1000) end
  if lost[1] then return offer(cursor, lost[1], 'lost') end

  -- The monitor was removed, and has perhaps been added again.
  if (f[1] or '') ~= epoch then
    if told then return offer(cursor, told, 'removed') end
    cursor, f[7] = 0, false
    redis.call('HDEL', KEYS[2], 'message', 'attempts')
    redis.call('HSET', KEYS[2], 'epoch', epoch, 'cursor', 0)
  end

  while true do
    local entry = redis.call('XRANGE', KEYS[3], whole(cursor + 1), '+', 'COUNT', 1)[1]
    if not entry then break end
    local number = tonumber(string.match(entry[1], '%d+'))
    if number > cursor + 1 then -- the outbox had no room to keep some
      if told then return offer(cursor, told, 'recovered') end
      pass_over(number - cursor - number % 2, 'abandoned')
    elseif number % 2 == 0 or now >= silent_until then
      return offer(number, entry[2][2], 'event')
    elseif number == events then -- still open, so it is told when the silence ends
      return silent_until - now
    else -- over before the silence was
      pass_over(told and 1 or 2, 'silenced')
    end
  end

  if not told then return -1 end
  local told_ms = tonumber(f[4]) or now
  local due = remind_every > 0 and told_ms + remind_every or math.huge
  if silent_until > told_ms then due = silent_until end
  if due == math.huge then return -1 end
  if due > now then return due - now end
  return offer(cursor, told, 'reminder')
end

local chosen = choose()
local memory = {began or '', unpack(lost)}
memory[#memory + 1] = told or nil
return {memory, chosen}
