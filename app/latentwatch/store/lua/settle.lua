-- settle: record an attempt to deliver what `next_event` gave. A late or repeated call records nothing.
-- KEYS     1 state, 2 the receiver's hash
-- ARGV     1 claim, 2 "delivered", "failed" or "abandoned", 3 ms until the next attempt, 4 reason, 5 event number,
--          6 the event, if it tells of an open incident
ignore_full()
local f = redis.call('HMGET', KEYS[2], 'claim', 'held_ms', 'lost', 'began')
local lost = cjson.decode(f[3] or '[]')
-- Redis was emptied during the attempt, so a resolution may have overtaken it, and another must follow.
if ARGV[6] ~= '' and f[4] and tonumber(ARGV[1]) < tonumber(f[4]) then
  lost[#lost + 1] = ARGV[6]
  redis.call('HSET', KEYS[2], 'lost', cjson.encode(lost), 'lost:' .. redis.sha1hex(ARGV[6]), 1)
end
if f[1] ~= ARGV[1] or not f[2] then return end
local now, reason = now_ms(), ARGV[4]
redis.call('HDEL', KEYS[2], 'held_ms')
redis.call('HINCRBY', KEYS[2], ARGV[2], 1)
if ARGV[2] == 'failed' then
  redis.call('HSET', KEYS[2], 'retry_ms', whole(now + ARGV[3]))
  return
end
redis.call('HDEL', KEYS[2], 'message', 'attempts')
if reason == 'lost' then
  table.remove(lost, 1)
  if lost[1] then redis.call('HSET', KEYS[2], 'lost', cjson.encode(lost)) else redis.call('HDEL', KEYS[2], 'lost') end
  return
end
redis.call('HSET', KEYS[2], 'cursor', ARGV[5], 'told_ms', whole(now))
if reason == 'reminder' then
  redis.call('HINCRBY', KEYS[2], 'reminders', 1)
elseif reason ~= 'event' or ARGV[5] % 2 == 0 then
  redis.call('HDEL', KEYS[2], 'told')
end
