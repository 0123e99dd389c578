-- read_outbox: read, at one moment, all that the delivery policy needs for one receiver and one monitor.
-- KEYS     1 state, 2 the receiver's hash, 3 events
-- ARGV     1 the most events to read, then the names of the state's fields to read
-- Returns  {the time in ms, those fields, the receiver's hash, the events after its cursor}
local cursor = tonumber(redis.call('HGET', KEYS[2], 'cursor')) or 0
return {
  now_ms(),
  redis.call('HMGET', KEYS[1], unpack(ARGV, 2)),
  redis.call('HGETALL', KEYS[2]),
  redis.call('XRANGE', KEYS[3], int_string(cursor + 1), '+', 'COUNT', ARGV[1]),
}
