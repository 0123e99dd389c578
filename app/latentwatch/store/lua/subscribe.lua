-- subscribe: give a new receiver its place in the outbox, and let a known one retry at once.
-- KEYS     1 state, 2 the receiver's hash
-- ARGV     1 a time in ms: of a monitor that was added since, a new receiver gets every event
ignore_full()
local epoch, events = unpack(redis.call('HMGET', KEYS[1], 'epoch', 'events'))
events = epoch and tonumber(epoch) < tonumber(ARGV[1]) and tonumber(events) or 0
-- Events alternate, so an odd count means an open incident. Its resolution must not arrive without its start.
if redis.call('HSETNX', KEYS[2], 'cursor', whole(events - events % 2)) == 1 then
  redis.call('HSET', KEYS[2], 'epoch', epoch or '')
end
redis.call('HDEL', KEYS[2], 'retry_ms')
