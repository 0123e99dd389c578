-- note: count a refused request, and keep the details of the latest. It works in a full Redis.
-- KEYS     1 state
-- ARGV     1 "missing_column", "redis_full", or "rejected" for any other cause, 2 details
local state = read_state()
allow_writes_when_oom()
redis.call('HINCRBY', KEYS[1], ARGV[1] == 'redis_full' and 'redis_full' or 'rejected', 1)
record_fault(ARGV[1] == 'missing_column' and 'missing_column' or 'rejected', 1, state.requests, ARGV[2])
if ARGV[1] == 'missing_column' then
  redis.call('HINCRBY', KEYS[1], 'missing_column', 1)
  redis.call('HSET', KEYS[1], 'last_rejected', ARGV[2])
end
