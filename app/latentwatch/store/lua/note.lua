-- note: count something about a request, and keep the details of the latest.
-- KEYS     1 state
-- ARGV     1 counter, 2 details
redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
redis.call('HSET', KEYS[1], 'last_' .. ARGV[1], ARGV[2])
