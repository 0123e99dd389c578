-- settle: record an attempt to deliver what `next_event` gave. A late or repeated call changes nothing.
-- KEYS     1 state, 2 the receiver's hash
-- ARGV     1 claim, 2 "delivered", "failed" or "abandoned", 3 ms until the next attempt, 4 reason, 5 event number
ignore_full()
local f = redis.call('HMGET', KEYS[2], 'claim', 'held_ms', 'lost')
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
  local rest = {select(2, unpack(cjson.decode(f[3])))}
  if rest[1] then redis.call('HSET', KEYS[2], 'lost', cjson.encode(rest)) else redis.call('HDEL', KEYS[2], 'lost') end
  return
end
redis.call('HSET', KEYS[2], 'cursor', ARGV[5], 'told_ms', whole(now))
if reason == 'reminder' then
  redis.call('HINCRBY', KEYS[2], 'reminders', 1)
elseif reason ~= 'event' or ARGV[5] % 2 == 0 then
  redis.call('HDEL', KEYS[2], 'told')
end
