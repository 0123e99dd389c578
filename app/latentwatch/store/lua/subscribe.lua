-- subscribe: give a new receiver its place in the outbox, and let a known one retry at once.
-- KEYS     1 state, 2 the receiver's hash
-- ARGV     1 "1" if a new receiver is to get every event that there is
ignore_full()
local events = ARGV[1] == '1' and 0 or tonumber(redis.call('HGET', KEYS[1], 'events')) or 0
-- Events alternate, so an odd count means an open incident. Its resolution must not arrive without its start.
if redis.call('HSETNX', KEYS[2], 'cursor', whole(events - events % 2)) == 1 then
  redis.call('HSET', KEYS[2], 'epoch', redis.call('HGET', KEYS[1], 'epoch') or '')
end
redis.call('HDEL', KEYS[2], 'retry_ms')
