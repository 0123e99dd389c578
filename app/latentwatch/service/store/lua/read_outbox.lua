-- Read, at one moment, all that the delivery policy needs for one receiver and one monitor. The arguments are the most
-- events to read, and the names of some fields of the state. Returns names and values in turn.
local _, receiver_key, events_key = unpack(KEYS)
local cursor = tonumber(redis.call('HGET', receiver_key, 'cursor')) or 0
return {
  'now_ms', now_ms(), 'state', redis.call('HMGET', STATE, unpack(ARGV, 2)),
  'receiver', redis.call('HGETALL', receiver_key),
  'events', redis.call('XRANGE', events_key, int_string(cursor + 1), '+', 'COUNT', ARGV[1]),
}
