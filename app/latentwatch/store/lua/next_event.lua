-- next_event: the oldest event that a receiver has not had, if it is due. Other senders are held off meanwhile.
-- KEYS     1 state, 2 the receiver's hash, 3 events
-- ARGV     1 how long to hold others off, in ms
-- Returns  nothing, or {number, event, failed attempts}
local f, now = redis.call('HMGET', KEYS[2], 'cursor', 'due_ms', 'attempts'), now_ms()
local cursor = tonumber(f[1]) or 0
if now < (tonumber(f[2]) or 0) then return false end
local entry = redis.call('XRANGE', KEYS[3], whole(cursor + 1), '+', 'COUNT', 1)[1]
if not entry then return false end
local number = tonumber(string.match(entry[1], '%d+'))
redis.call('HSET', KEYS[2], 'cursor', whole(number - 1), 'due_ms', whole(now + ARGV[1]))
-- Events that the outbox had no room to keep.
if number > cursor + 1 then redis.call('HINCRBY', KEYS[2], 'abandoned', whole(number - cursor - 1)) end
return {number, entry[2][2], tonumber(f[3]) or 0}
