-- settle: record an attempt to deliver an event. A late or repeated call changes nothing.
-- KEYS     1 state, 2 the receiver's hash
-- ARGV     1 event number, 2 "delivered", "failed" or "abandoned", 3 ms until the next attempt
if tonumber(redis.call('HGET', KEYS[2], 'cursor')) ~= ARGV[1] - 1 then return end
redis.call('HINCRBY', KEYS[2], ARGV[2], 1)
if ARGV[2] == 'failed' then
  redis.call('HINCRBY', KEYS[2], 'attempts', 1)
else
  redis.call('HSET', KEYS[2], 'cursor', ARGV[1], 'attempts', 0)
end
redis.call('HSET', KEYS[2], 'due_ms', whole(now_ms() + ARGV[3]))
